// The table is open addressing over a power of two of slots, at most half full, followed by a
// filter of eight bits for each slot. Most neighbours of a scanned surface are absent, and the
// filter turns nearly all of those away without a branch or a second read.
#include "backend/cpu/structure/coordinates.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// Here and below, a row of that width is the batch index and the coordinates.
template <size_t kWidth>
using Coordinate = std::array<int32_t, kWidth>;

// Wide enough for any coordinate times a stride plus an offset.
template <size_t kWidth>
using Position = std::array<int64_t, kWidth>;

// Calls body(0), body(1) and so on. Compilers would vectorize a loop this short, at a loss.
template <size_t kCount, class Body>
[[gnu::always_inline]] inline void unrolled(Body body) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (body(kIndex), ...);
  }(std::make_index_sequence<kCount>());
}

template <size_t kWidth>
Position<kWidth> widened(const Coordinate<kWidth>& cell) {
  Position<kWidth> position;
  unrolled<kWidth>([&](size_t i) { position[i] = cell[i]; });
  return position;
}

// Linear, so that a neighbour's digest is its center's plus its offset's.
template <size_t kWidth>
uint64_t digest(const Position<kWidth>& position) {
  static constexpr uint64_t kFactors[] = {
      0x9e3779b97f4a7c15u, 0xd1b54a32d192ed03u, 0x8cb92ba72f3d8dd7u, 0xdb4f0b9175ae2165u,
      0xa0f2ec75a1fe1575u};
  uint64_t sum = 0;
  unrolled<kWidth>([&](size_t i) { sum += position[i] * kFactors[i]; });
  return sum;
}

template <size_t kWidth>
class Table {
 public:
  explicit Table(const HashedCoordinates& hashed)
      : words_(hashed.table),
        rows_(reinterpret_cast<const Coordinate<kWidth>*>(hashed.rows)),
        slots_(hashed.table_size / 5 * 4),
        shift_(61 - std::countr_zero(slots_)) {}

  // The digest's bit in the filter. The mixing keeps regular grids from clustering.
  uint64_t bit_of(uint64_t digest) const {
    return (digest ^ digest >> 32) * 0xaef17502108ef2d9u >> shift_;
  }

  uint64_t filter_word(uint64_t bit) const { return slots_ + bit / 32; }
  bool may_hold(uint64_t bit) const { return words_[filter_word(bit)] >> bit % 32 & 1; }

  // The slot that holds the position, or the empty one where it belongs.
  uint64_t slot_of(uint64_t bit, const Position<kWidth>& position) const {
    for (uint64_t slot = bit / 8;; slot = (slot + 1) & (slots_ - 1)) {
      if (words_[slot] == kAbsent) return slot;
      const Coordinate<kWidth>& row = rows_[words_[slot]];
      int64_t difference = 0;
      unrolled<kWidth>([&](size_t i) { difference |= row[i] ^ position[i]; });
      if (difference == 0) return slot;
    }
  }

  // The row that `slot_of` will compare first.
  void prefetch_row(uint64_t bit) const {
    __builtin_prefetch(rows_ + std::max(words_[bit / 8], 0));
  }

  uint64_t slots() const { return slots_; }

 private:
  const int32_t* words_;
  const Coordinate<kWidth>* rows_;
  uint64_t slots_;
  int shift_;
};

int32_t floor_divide(int32_t value, int32_t divisor) {
  if (std::has_single_bit<uint32_t>(divisor)) return value >> std::countr_zero<uint32_t>(divisor);
  return value / divisor - (value % divisor < 0);
}

template <size_t kAxes>
int32_t hash_rows(
    const Coordinates& coordinates, const std::array<int32_t, kAxes> stride, int32_t* words,
    int64_t length, int32_t* distinct_words, int32_t* inverse) {
  using Row = Coordinate<kAxes + 1>;
  const Table<kAxes + 1> table({words, length, distinct_words});
  const Row* const rows = reinterpret_cast<const Row*>(coordinates.rows);
  Row* const distinct = reinterpret_cast<Row*>(distinct_words);
  std::fill(words, words + table.slots(), kAbsent);
  std::fill(words + table.slots(), words + length, 0);

  // A block's slots are asked for before any is read, so their misses overlap.
  constexpr int64_t kBlock = 32;
  int32_t count = 0;
  for (int64_t first = 0; first < coordinates.active; first += kBlock) {
    const int64_t size = std::min(kBlock, coordinates.active - first);
    Row cells[kBlock];
    uint64_t bits[kBlock];
    for (int64_t i = 0; i < size; ++i) {
      Row& cell = cells[i] = rows[first + i];
      unrolled<kAxes>(
          [&](size_t axis) { cell[axis + 1] = floor_divide(cell[axis + 1], stride[axis]); });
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
  std::fill(distinct + count, distinct + coordinates.capacity, Row{});
  std::fill(inverse + coordinates.active, inverse + coordinates.capacity, kAbsent);
  return count;
}

template <size_t kAxes>
void find_rows(
    const HashedCoordinates& inputs, const Coordinates& outputs,
    const std::array<int32_t, kAxes> stride, const int32_t* offset_words, int32_t taps,
    int32_t* neighbors) {
  using Offset = std::array<int32_t, kAxes>;
  // Candidates from several rows are gathered before any is looked up, so their misses overlap.
  constexpr int64_t kTaps = 32, kRows = 32;
  struct Candidate {
    uint64_t bit;
    int32_t row, tap;
  };
  const Table<kAxes + 1> table(inputs);
  const auto* const centers = reinterpret_cast<const Coordinate<kAxes + 1>*>(outputs.rows);
  const auto* const offsets = reinterpret_cast<const Offset*>(offset_words);
  const auto position_of = [&](const Coordinate<kAxes + 1>& center, const Offset& offset) {
    Position<kAxes + 1> position{center[0]};
    unrolled<kAxes>([&](size_t axis) {
      position[axis + 1] = int64_t{center[axis + 1]} * stride[axis] + offset[axis];
    });
    return position;
  };

  parallel_ranges(outputs.capacity, 4.0 * taps, [&](int64_t begin, int64_t end) {
    std::fill(neighbors + begin * taps, neighbors + end * taps, kAbsent);
    end = std::min<int64_t>(end, outputs.active);
    for (int64_t first_tap = 0; first_tap < taps; first_tap += kTaps) {
      const int32_t tap_count = std::min(kTaps, taps - first_tap);
      const Offset* offset = offsets + first_tap;
      uint64_t steps[kTaps];
      for (int32_t t = 0; t < tap_count; ++t) steps[t] = digest(position_of({}, offset[t]));
      for (int64_t first_row = begin; first_row < end; first_row += kRows) {
        Candidate candidates[kTaps * kRows];
        int64_t count = 0;
        for (int32_t row = first_row; row < std::min(end, first_row + kRows); ++row) {
          const uint64_t center = digest(position_of(centers[row], {}));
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
              inputs.table[table.slot_of(bit, position_of(centers[row], offset[t]))];
        }
      }
    }
  });
}

// Calls body with the stride as an array, whose length is known to the compiler.
template <class Body>
auto with_axes(std::span<const int32_t> s, Body body) {
  if (s.size() == 1) return body(std::array{s[0]});
  if (s.size() == 2) return body(std::array{s[0], s[1]});
  if (s.size() == 3) return body(std::array{s[0], s[1], s[2]});
  return body(std::array{s[0], s[1], s[2], s[3]});
}

}  // namespace

int32_t hash_coordinates(
    const Coordinates& coordinates, std::span<const int32_t> stride, int32_t* words, int64_t length,
    int32_t* distinct, int32_t* inverse) {
  return with_axes(stride, [&](auto steps) {
    return hash_rows(coordinates, steps, words, length, distinct, inverse);
  });
}

void find_neighbors(
    const HashedCoordinates& inputs, const Coordinates& outputs, std::span<const int32_t> stride,
    const int32_t* offsets, int32_t taps, int32_t* neighbors) {
  with_axes(
      stride, [&](auto steps) { find_rows(inputs, outputs, steps, offsets, taps, neighbors); });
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
