// The table is open addressing over a power of two of slots, at most half full, followed by a
// filter of eight bits for each slot. Most neighbours of a scanned surface are absent, and the
// filter turns nearly all of those away without a branch or a second read.
#include "backend/cpu/structure/coordinates.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// Wide enough for any coordinate times a stride plus an offset.
using Position = std::array<int64_t, 4>;

Position widened(const Coordinate& cell) {
  return {cell[0], cell[1], cell[2], cell[3]};
}

// Linear, so that a neighbour's digest is its center's plus its offset's.
uint64_t digest(const Position& position) {
  return position[0] * 0x9e3779b97f4a7c15u + position[1] * 0xd1b54a32d192ed03u +
         position[2] * 0x8cb92ba72f3d8dd7u + position[3] * 0xdb4f0b9175ae2165u;
}

class Table {
 public:
  explicit Table(const HashedCoordinates& hashed)
      : words_(hashed.table),
        rows_(hashed.rows),
        slots_(hashed.table_size / 5 * 4),
        shift_(61 - std::countr_zero(slots_)) {}

  // The digest's bit in the filter. The mixing keeps regular grids from clustering.
  uint64_t bit_of(uint64_t digest) const {
    return (digest ^ digest >> 32) * 0xaef17502108ef2d9u >> shift_;
  }

  uint64_t filter_word(uint64_t bit) const { return slots_ + bit / 32; }
  bool may_hold(uint64_t bit) const { return words_[filter_word(bit)] >> bit % 32 & 1; }

  // The slot that holds the position, or the empty one where it belongs.
  uint64_t slot_of(uint64_t bit, const Position& position) const {
    for (uint64_t slot = bit / 8;; slot = (slot + 1) & (slots_ - 1)) {
      if (words_[slot] == kAbsent) return slot;
      const Coordinate& row = rows_[words_[slot]];
      if (((row[0] ^ position[0]) | (row[1] ^ position[1]) | (row[2] ^ position[2]) |
           (row[3] ^ position[3])) == 0) {
        return slot;
      }
    }
  }

  // The row that `slot_of` will compare first.
  void prefetch_row(uint64_t bit) const {
    __builtin_prefetch(rows_ + std::max(words_[bit / 8], 0));
  }

  uint64_t slots() const { return slots_; }

 private:
  const int32_t* words_;
  const Coordinate* rows_;
  uint64_t slots_;
  int shift_;
};

int32_t floor_divide(int32_t value, int32_t divisor) {
  if (std::has_single_bit<uint32_t>(divisor)) return value >> std::countr_zero<uint32_t>(divisor);
  return value / divisor - (value % divisor < 0);
}

}  // namespace

int32_t hash_coordinates(
    const Coordinates& coordinates, const Triple& stride, int32_t* words, int64_t length,
    Coordinate* distinct, int32_t* inverse) {
  const Table table({words, length, distinct});
  std::fill(words, words + table.slots(), kAbsent);
  std::fill(words + table.slots(), words + length, 0);

  // A block's slots are asked for before any is read, so their misses overlap.
  constexpr int64_t kBlock = 32;
  int32_t count = 0;
  for (int64_t first = 0; first < coordinates.active; first += kBlock) {
    const int64_t size = std::min(kBlock, coordinates.active - first);
    Coordinate cells[kBlock];
    uint64_t bits[kBlock];
    for (int64_t i = 0; i < size; ++i) {
      Coordinate& cell = cells[i] = coordinates.rows[first + i];
      for (int axis = 0; axis < 3; ++axis)
        cell[axis + 1] = floor_divide(cell[axis + 1], stride[axis]);
      bits[i] = table.bit_of(digest(widened(cell)));
      __builtin_prefetch(words + bits[i] / 8, 1);
      __builtin_prefetch(words + table.filter_word(bits[i]), 1);
    }
    for (int64_t i = 0; i < size; ++i) {
      int32_t& row = words[table.slot_of(bits[i], widened(cells[i]))];
      if (row == kAbsent) {
        distinct[row = count++] = cells[i];
        words[table.filter_word(bits[i])] |= 1u << bits[i] % 32;
      }
      inverse[first + i] = row;
    }
  }
  std::fill(distinct + count, distinct + coordinates.capacity, Coordinate{});
  std::fill(inverse + coordinates.active, inverse + coordinates.capacity, kAbsent);
  return count;
}

void find_neighbors(
    const HashedCoordinates& inputs, const Coordinates& outputs, const Triple& stride,
    const Triple* offsets, int32_t taps, int32_t* neighbors) {
  // Candidates from several rows are gathered before any is looked up, so their misses overlap.
  constexpr int64_t kTaps = 32, kRows = 32;
  struct Candidate {
    uint64_t bit;
    int32_t row, tap;
  };
  const Table table(inputs);
  const auto position_of = [&](int64_t row, const Triple& offset) {
    Position position{outputs.rows[row][0]};
    for (int axis = 0; axis < 3; ++axis) {
      position[axis + 1] = int64_t{outputs.rows[row][axis + 1]} * stride[axis] + offset[axis];
    }
    return position;
  };

  parallel_ranges(outputs.capacity, 4.0 * taps, [&](int64_t begin, int64_t end) {
    std::fill(neighbors + begin * taps, neighbors + end * taps, kAbsent);
    end = std::min<int64_t>(end, outputs.active);
    for (int64_t first_tap = 0; first_tap < taps; first_tap += kTaps) {
      const int32_t tap_count = std::min(kTaps, taps - first_tap);
      const Triple* offset = offsets + first_tap;
      uint64_t steps[kTaps];
      for (int32_t t = 0; t < tap_count; ++t) {
        steps[t] = digest({0, offset[t][0], offset[t][1], offset[t][2]});
      }
      for (int64_t first_row = begin; first_row < end; first_row += kRows) {
        Candidate candidates[kTaps * kRows];
        int64_t count = 0;
        for (int32_t row = first_row; row < std::min(end, first_row + kRows); ++row) {
          const uint64_t center = digest(position_of(row, {}));
          for (int32_t t = 0; t < tap_count; ++t) {
            const uint64_t bit = table.bit_of(center + steps[t]);
            candidates[count] = {bit, row, t};
            count += table.may_hold(bit);
          }
        }
        for (int64_t i = 0; i < count; ++i)
          __builtin_prefetch(inputs.table + candidates[i].bit / 8);
        for (int64_t i = 0; i < count; ++i) table.prefetch_row(candidates[i].bit);
        for (int64_t i = 0; i < count; ++i) {
          const auto [bit, row, t] = candidates[i];
          neighbors[int64_t{row} * taps + first_tap + t] =
              inputs.table[table.slot_of(bit, position_of(row, offset[t]))];
        }
      }
    }
  });
}

void count_neighbors(const int32_t* neighbors, int32_t rows, int32_t taps, int32_t* indptr) {
  indptr[0] = 0;
  parallel_ranges(rows, 0.25 * taps, [=](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int32_t present = 0;
      for (int32_t tap = 0; tap < taps; ++tap) present += neighbors[row * taps + tap] != kAbsent;
      indptr[row + 1] = present;
    }
  });
  std::partial_sum(indptr, indptr + rows + 1, indptr);
}

void list_neighbors(
    const int32_t* neighbors, const int32_t* indptr, int32_t rows, int32_t taps, int32_t capacity,
    int32_t* sources, int32_t* tap_of_pair) {
  parallel_ranges(rows, taps, [=](int64_t begin, int64_t end) {
    // Every tap is written and only a present one kept, which takes no unpredictable branch.
    int32_t at = indptr[begin];
    const int32_t stop = indptr[end];
    for (int64_t row = begin; row < end; ++row) {
      for (int32_t tap = 0; tap < taps && at < stop; ++tap) {
        const int32_t source = neighbors[row * taps + tap];
        sources[at] = source;
        tap_of_pair[at] = tap;
        at += source != kAbsent;
      }
    }
  });
  std::fill(sources + indptr[rows], sources + capacity, 0);
  std::fill(tap_of_pair + indptr[rows], tap_of_pair + capacity, 0);
}

}  // namespace sparse::cpu
