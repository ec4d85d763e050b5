#include "backend/cpu/structure/relation_plans.h"

#include <numeric>

#include "backend/cpu/runtime/partition.h"

namespace sparse::cpu {
namespace {

constexpr int kMaskBits = 64, kMaskDigitBits = 9;

struct Pair {
  int32_t row, tap, source;
};

template <class Visit>
void for_pairs(const Pairs& pairs, Visit visit) {
  for_entry_blocks(
      pairs.entries, 0, used_entries(pairs.entries),
      [&](int64_t first, int64_t count, const int32_t* rows, const int32_t* sources) {
        if (pairs.transposed) std::swap(rows, sources);
        for (int64_t i = 0; i < count; ++i) visit(Pair{rows[i], pairs.taps[first + i], sources[i]});
      });
}

// Keeps ties in order. `for_items` calls its argument on each item, and `cursors` has one place for
// each key, which is left at the end of that key's items.
template <class ForItems, class Key, class Item>
void counting_sort(ForItems for_items, Key key, int64_t keys, int32_t* cursors, Item* out) {
  std::fill_n(cursors, keys, 0);
  for_items([&](const auto& item) { ++cursors[key(item)]; });
  std::exclusive_scan(cursors, cursors + keys, cursors, 0);
  for_items([&](const auto& item) { out[cursors[key(item)]++] = item; });
}

template <class Item>
auto each_of(const Item* items, int64_t count) {
  return [=](auto visit) { std::for_each_n(items, count, visit); };
}

// Taps beyond the width of a mask share its bits, which only makes the order less good.
void sort_by_mask(
    const Pairs& pairs, uint64_t* masks, int32_t* spare, int32_t* cursors, int32_t* out) {
  const int32_t rows = pairs.rows();
  std::fill_n(masks, rows, 0);
  for_pairs(pairs, [=](Pair pair) { masks[pair.row] |= uint64_t{1} << pair.tap % kMaskBits; });
  std::iota(out, out + rows, 0);
  for (int low = 0; low < std::min(pairs.tap_count, kMaskBits); low += kMaskDigitBits) {
    const auto digit = [=](int32_t row) { return (masks[row] >> low) % (1 << kMaskDigitBits); };
    counting_sort(each_of(out, rows), digit, 1 << kMaskDigitBits, cursors, spare);
    std::copy_n(spare, rows, out);
  }
}

// `sorted` is ordered by tile, tap and place, and each row is given by its rank.
void list_steps(const Pair* sorted, int32_t size, int32_t tiles, const RowTiles& out) {
  int32_t step = 0, p = 0;
  for (int32_t tile = 0; tile < tiles; ++tile) {
    out.first_steps[tile] = step;
    const int64_t top = int64_t{tile} * out.height;
    const auto in_tile = [&] { return p < size && sorted[p].row - top < out.height; };
    while (in_tile()) {
      const int32_t first = p, tap = sorted[p].tap;
      uint64_t mask = 0;
      for (; in_tile() && sorted[p].tap == tap; ++p) {
        out.sources[p] = sorted[p].source;
        out.places[p] = sorted[p].row - top;
        mask |= uint64_t{1} << out.places[p];
      }
      const int32_t words[] = {first, tap, int32_t(mask), int32_t(mask >> 32)};
      std::ranges::copy(words, out.steps + 4 * step++);
    }
  }
  out.first_steps[tiles] = step;
  std::fill_n(out.steps + 4 * step, 4, size);
}

}  // namespace

int64_t tiling_scratch_bytes(const Pairs& pairs) {
  const int64_t cursors = std::max({pairs.rows(), pairs.tap_count, 1 << kMaskDigitBits});
  return 12 * int64_t{pairs.rows()} + 2 * sizeof(Pair) * pairs.entries.size + 4 * cursors;
}

void tile_rows(const Pairs& pairs, char* scratch, const RowTiles& out) {
  const int32_t rows = pairs.rows(), size = used_entries(pairs.entries);
  const int32_t height = out.height, tiles = ceil_div(rows, height);
  uint64_t* masks = reinterpret_cast<uint64_t*>(scratch);
  Pair *sorted = reinterpret_cast<Pair*>(masks + rows), *spare = sorted + size;
  int32_t *ranks = reinterpret_cast<int32_t*>(spare + size), *cursors = ranks + rows;
  sort_by_mask(pairs, masks, ranks, cursors, out.rows);
  for (int32_t rank = 0; rank < rows; ++rank) ranks[out.rows[rank]] = rank;

  Pair* next = spare;
  for_pairs(pairs, [&](Pair pair) { *next++ = {ranks[pair.row], pair.tap, pair.source}; });
  const auto sort = [=](const Pair* from, auto key, int64_t keys, Pair* to) {
    counting_sort(each_of(from, size), key, keys, cursors, to);
  };
  sort(spare, [](Pair pair) { return pair.row; }, rows, sorted);
  sort(sorted, [](Pair pair) { return pair.tap; }, pairs.tap_count, spare);
  sort(spare, [=](Pair pair) { return pair.row / height; }, tiles, sorted);
  list_steps(sorted, size, tiles, out);
}

void sort_by_tap(const Pairs& pairs, int32_t* starts, int32_t* rows) {
  // Each cursor moves from the start of its tap to that of the next.
  int32_t* cursors = starts + 1;
  std::fill_n(starts, pairs.tap_count + int64_t{1}, 0);
  for_pairs(pairs, [=](Pair pair) { ++cursors[pair.tap]; });
  std::exclusive_scan(cursors, cursors + pairs.tap_count, cursors, 0);
  for_pairs(pairs, [=](Pair pair) {
    int32_t* to = rows + 2 * int64_t{cursors[pair.tap]++};
    to[0] = pair.source;
    to[1] = pair.row;
  });
}

}  // namespace sparse::cpu
