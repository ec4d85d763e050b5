// Builders that keep some of a pattern's entries.
#include <cstring>
#include <numeric>

#include "backend/cpu/runtime/moves.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/builders.h"
#include "backend/cpu/structure/row_sorter.h"

namespace sparse::cpu {
namespace {

// Calls body(begin, end) on pieces of a list of the pattern's rows.
void for_chosen_rows(
    const Compressed& a, int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  parallel_ranges(count, 2 + a.size / (a.rows + 1.0), body);
}

// Listed rows may lie anywhere, so the processor cannot foresee them.
inline void prefetch_rows(const Compressed& a, const Positions& rows, int64_t i) {
  constexpr int kAhead = 8;
  if (rows.list == nullptr || i + 2 * kAhead >= rows.count) return;
  __builtin_prefetch(a.indptr + rows.list[i + 2 * kAhead]);
  __builtin_prefetch(a.indices + a.indptr[rows.list[i + kAhead]]);
}

// place_of(column) is the first place of a column among those chosen, or negative. If any is chosen
// twice, `next` leads from each place to the next one of that column.
template <class PlaceOf>
void select_with(
    const Compressed a, const Positions rows, const PlaceOf place_of, const int32_t* next,
    bool keeps_all, bool sort, BuilderMemory& memory) {
  int32_t* const indptr = memory.result(rows.count + int64_t{1});
  for_chosen_rows(a, rows.count, [=](int64_t begin, int64_t end) {
    const PlaceOf find = place_of;  // a copy that no store can alias
    for (int64_t i = begin; i < end; ++i) {
      const int32_t first = a.indptr[rows[i]], last = a.indptr[rows[i] + 1];
      int64_t count = 0;
      if (next) {
        for (int32_t p = first; p < last && count <= INT32_MAX; ++p) {
          for (int32_t place = find(a.indices[p]); place >= 0; place = next[place]) ++count;
        }
      } else if (keeps_all) {
        count = last - first;
      } else {
        prefetch_rows(a, rows, i);
        for (int32_t p = first; p < last; ++p) count += find(a.indices[p]) >= 0;
      }
      indptr[i + 1] = static_cast<int32_t>(count);
    }
  });
  const int64_t size = counts_to_offsets(indptr, rows.count);
  int32_t *const indices = memory.result(size), *const sources = memory.result(size);
  for_chosen_rows(a, rows.count, [=](int64_t begin, int64_t end) {
    const PlaceOf find = place_of;
    for (int64_t i = begin; i < end; ++i) {
      prefetch_rows(a, rows, i);
      const int32_t stop = indptr[i + 1];
      int32_t at = indptr[i], p = a.indptr[rows[i]];
      for (; next && at < stop; ++p) {
        for (int32_t place = find(a.indices[p]); place >= 0; place = next[place]) {
          indices[at] = place, sources[at++] = p;
        }
      }
      // An entry that is left out is overwritten by the next, which saves a branch.
      for (; at < stop; ++p) {
        const int32_t place = find(a.indices[p]);
        indices[at] = place, sources[at] = p;
        at += place >= 0;
      }
    }
    if (a.order) {
      for (int32_t at = indptr[begin]; at < indptr[end]; ++at) sources[at] = a.order[sources[at]];
    }
    RowSorter sort_row;
    for (int64_t i = begin; sort && i < end; ++i) {
      sort_row(indices + indptr[i], sources + indptr[i], indptr[i + 1] - indptr[i]);
    }
  });
}

int64_t entries_in(const Compressed& a, const Positions& rows, int64_t enough) {
  int64_t count = 0;
  for (int64_t i = 0; i < rows.count && count < enough; ++i) {
    count += a.indptr[rows[i] + 1] - a.indptr[rows[i]];
  }
  return count;
}

}  // namespace

int64_t counts_to_offsets(int32_t* indptr, int64_t rows) {
  int64_t total = indptr[0] = 0;
  for (int64_t row = 1; row <= rows; ++row) {
    // Unsigned, so that a single count just beyond int32 is still too large.
    indptr[row] = static_cast<int32_t>(total += static_cast<uint32_t>(indptr[row]));
  }
  return total;
}

void filter_entries(const Entries& a, const bool* keep, bool as_coo, BuilderMemory& memory) {
  const int64_t used = used_entries(a), blocks = ceil_div(used, kEntryBlock);
  // Read as bytes, since a view of other values can hold more than 0 and 1.
  const auto* const marks = reinterpret_cast<const uint8_t*>(keep);
  int32_t* const offsets = memory.scratch_of<int32_t>(blocks + 1);
  parallel_ranges(blocks, kEntryBlock / 8, [=](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kEntryBlock, last = std::min(first + kEntryBlock, used);
      uint16_t count = 0;
      for (int64_t p = first; p < last; ++p) count += marks[p] != 0;
      offsets[block + 1] = count;
    }
  });
  const int64_t size = counts_to_offsets(offsets, blocks);
  int32_t* const outer = memory.result(as_coo ? size : a.rows + int64_t{1});
  int32_t *const indices = memory.result(size), *const sources = memory.result(size);

  const auto first_row_from = [&](int64_t entry) {
    return std::lower_bound(a.indptr, a.indptr + a.rows, entry) - a.indptr;
  };
  parallel_ranges(blocks, kEntryBlock, [&](int64_t begin, int64_t end) {
    int32_t chosen[kEntryBlock], buffer[kEntryBlock];
    int64_t row = as_coo ? 0 : first_row_from(begin * kEntryBlock);
    for (int64_t block = begin; block < end; ++block) {
      const int32_t first = block * kEntryBlock, count = std::min(kEntryBlock, used - first);
      const int32_t base = offsets[block], kept = std::min(count, offsets[block + 1] - base);
      for (int32_t i = 0, before = 0; i < count; ++i) {
        chosen[before] = i;
        buffer[i] = before;
        before += marks[first + i] != 0;
      }
      for (int32_t i = 0; i < kept; ++i) indices[base + i] = a.column[first + chosen[i]];
      for (int32_t i = 0; i < kept; ++i) sources[base + i] = first + chosen[i];
      if (!as_coo) {
        for (; a.indptr[row] < first + count; ++row)
          outer[row] = base + buffer[a.indptr[row] - first];
      } else if (kept > 0) {
        const int32_t* rows = rows_of(a, first, count, buffer);
        for (int32_t i = 0; i < kept; ++i) outer[base + i] = rows[chosen[i]];
      }
    }
  });
  if (!as_coo) std::fill(outer + first_row_from(used), outer + a.rows + 1, size);
}

void filter_band(const Entries& a, int32_t low, int32_t high, bool as_coo, BuilderMemory& memory) {
  bool* const keep = memory.scratch_of<bool>(a.size);
  parallel_ranges(used_entries(a), 1, [&](int64_t begin, int64_t end) {
    for_entry_blocks(
        a, begin, end,
        [=](int64_t first, int64_t count, const int32_t* rows, const int32_t* columns) {
          bool* const marks = keep + first;
          const int32_t least = low, most = high;
          for (int64_t i = 0; i < count; ++i) {
            const int32_t diagonal = columns[i] - rows[i];
            marks[i] = (diagonal >= least) & (diagonal <= most);
          }
        });
  });
  filter_entries(a, keep, as_coo, memory);
}

void select_rows(const Compressed& a, Positions rows, BuilderMemory& memory) {
  int32_t* const indptr = memory.result(rows.count + int64_t{1});
  if (rows.list == nullptr && rows.step == 1) {
    const int32_t* const from = a.indptr + rows.start;
    const int32_t first = from[0];
    for (int64_t i = 0; i <= rows.count; ++i) indptr[i] = from[i] - first;
    const int32_t run[] = {0, indptr[rows.count]};
    move_values({&first, run, 1, run[1], a.size}, a.indices, 4, memory.result(run[1]));
    *memory.result(1) = first;
    return;
  }
  int32_t* const starts = memory.scratch_of<int32_t>(rows.count);
  parallel_ranges(rows.count, 2, [=, from = a.indptr](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      starts[i] = from[rows[i]];
      indptr[i + 1] = from[rows[i] + 1] - starts[i];
    }
  });
  const int64_t size = counts_to_offsets(indptr, rows.count);
  int32_t* const indices = memory.result(size);
  move_values({starts, indptr, rows.count, size, a.size}, a.indices, 4, indices);
  std::copy_n(starts, rows.count, memory.result(rows.count));
}

void select_block(
    const Compressed& a, Positions rows, Positions columns, bool sort, BuilderMemory& memory) {
  const auto [list, start, step, count] = columns;
  const auto select = [&](auto place_of, const int32_t* next) {
    select_with(a, rows, place_of, next, !next && count == a.columns, sort, memory);
  };
  if (list == nullptr && step == 1) {
    return select(
        [start = start, count = count](int32_t column) {
          return (column - start) | -int32_t{column - start >= count};
        },
        nullptr);
  }

  // A table of all columns pays only if the rows or the list are long enough to fill it.
  const int64_t enough = a.columns / 64;
  const bool tabulate = count >= enough || entries_in(a, rows, enough) >= enough;
  if (list == nullptr && (!tabulate || a.columns > 4 * int64_t{a.size})) {
    return select(
        [start = start, step = step, count = count](int32_t column) {
          const int32_t place = (column - start) / step;
          return place * step == column - start && place < count ? place : -1;
        },
        nullptr);
  }
  int32_t* const next = memory.scratch_of<int32_t>(count);
  bool repeats = false;
  if (tabulate) {
    int32_t* const table = memory.scratch_of<int32_t>(a.columns);
    std::fill_n(table, a.columns, -1);
    for (int32_t place = count - 1; place >= 0; --place) {
      next[place] = std::exchange(table[columns[place]], place);
      repeats |= next[place] >= 0;
    }
    return select([table](int32_t column) { return table[column]; }, repeats ? next : nullptr);
  }
  int64_t* const sorted = memory.scratch_of<int64_t>(count + int64_t{1});
  for (int32_t place = 0; place < count; ++place)
    sorted[place] = int64_t{list[place]} << 32 | place;
  std::sort(sorted, sorted + count);
  sorted[count] = INT64_MAX;
  const auto place_at = [](const int64_t* word, int64_t column) {
    return *word >> 32 == column ? static_cast<int32_t>(*word) : -1;
  };
  for (int32_t i = 0; i < count; ++i) {
    next[static_cast<int32_t>(sorted[i])] = place_at(sorted + i + 1, sorted[i] >> 32);
  }
  select(
      [=, last = sorted + count](int64_t column) {
        return place_at(std::lower_bound(sorted, last, column << 32), column);
      },
      next);
}

void find_entries(const Compressed& a, Positions rows, Positions columns, BuilderMemory& memory) {
  int32_t* const indptr = memory.result(rows.count + int64_t{1});
  int32_t* const starts = memory.scratch_of<int32_t>(rows.count);
  parallel_ranges(rows.count, 8, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      prefetch_rows(a, rows, i);
      const int32_t column = columns[i], last = a.indptr[rows[i] + 1];
      int32_t first = a.indptr[rows[i]];
      // A binary search whose only branch is on the row's length.
      for (int32_t length = last - first; length > 0; length /= 2) {
        first += (length - length / 2) & -int32_t{a.indices[first + length / 2] < column};
      }
      int32_t stop = first;
      while (stop < last && a.indices[stop] == column) ++stop;
      starts[i] = first, indptr[i + 1] = stop - first;
    }
  });
  int32_t* const sources = memory.result(counts_to_offsets(indptr, rows.count));
  parallel_ranges(rows.count, 2, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      for (int32_t at = indptr[i], p = starts[i]; at < indptr[i + 1]; ++at, ++p) {
        sources[at] = a.order ? a.order[p] : p;
      }
    }
  });
}

}  // namespace sparse::cpu
