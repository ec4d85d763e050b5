// Grouping entries by counting them. Each thread takes a stretch of the entries and has cursors of
// its own, so the groups keep the stored order.
#include <numeric>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/builders.h"
#include "backend/cpu/structure/patterns.h"
#include "backend/cpu/structure/row_sorter.h"

namespace sparse::cpu {
namespace {

// Whether a sample of neighbouring entries belongs to groups that lie far apart.
bool is_scattered(const int32_t* keys, int64_t size, int64_t groups) {
  constexpr int64_t kSamples = 64, kWindow = 32;
  if (size < kSamples * kWindow) return false;
  int far = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int32_t* window = keys + (size - kWindow) * sample / kSamples;
    const int32_t last = window[kWindow - 1];
    far += std::none_of(window, window + kWindow - 1, [&](int32_t key) {
      return std::abs(key - last) <= groups / 4096;
    });
  }
  return far > kSamples / 2;
}

void group_by_counting(
    const Entries& entries, bool by_column, const Grouping out, BuilderMemory& memory) {
  constexpr int32_t kAhead = 16;
  const int64_t groups = by_column ? entries.columns : entries.rows, used = used_entries(entries);
  // The cursors take no more memory than the result.
  const int chunks = std::clamp<int64_t>(2 * used / (groups + 1), 1, threads_for(used));
  const int64_t apart = groups + 2 * kCacheLine;
  int32_t* const cursors = memory.scratch_of<int32_t>(chunks * apart);
  const int32_t* const keys = by_column ? entries.column : entries.row;

  parallel_for(chunks, chunks, [=](int64_t chunk, int) {
    int32_t* const counts = cursors + chunk * apart;
    std::fill_n(counts, groups, 0);
    for (int64_t p = used * chunk / chunks, end = used * (chunk + 1) / chunks; p < end; ++p) {
      ++counts[keys[p]];
    }
  });
  int32_t total = 0;
  for (int64_t group = 0; group < groups; ++group) {
    out.indptr[group] = total;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      total += std::exchange(cursors[chunk * apart + group], total);
    }
  }
  out.indptr[groups] = total;

  if (!is_scattered(keys, used, groups)) {
    // The writes stay in cache, so the plainest loop is the fastest.
    return parallel_for(chunks, chunks, [&](int64_t chunk, int) {
      int32_t *const mine = cursors + chunk * apart, *const indices = out.indices;
      int32_t* const order = out.order;
      const int32_t *const key = keys, *const indptr = entries.indptr;
      const auto place = [=](int32_t p, int32_t other) {
        const int32_t at = mine[key[p]]++;
        indices[at] = other, order[at] = p;
      };
      int32_t p = used * chunk / chunks;
      const int32_t end = used * (chunk + 1) / chunks;
      if (indptr == nullptr) {
        const int32_t* const others = by_column ? entries.row : entries.column;
        for (; p < end; ++p) place(p, others[p]);
        return;
      }
      int32_t row = std::upper_bound(indptr, indptr + entries.rows, p) - indptr - 1;
      for (; p < end; ++row) {
        for (const int32_t last = std::min(indptr[row + 1], end); p < last; ++p) place(p, row);
      }
    });
  }
  parallel_for(chunks, chunks, [&](int64_t chunk, int) {
    for_entry_blocks(
        entries, used * chunk / chunks, used * (chunk + 1) / chunks,
        [=, mine = cursors + chunk * apart](
            int64_t first, int64_t count, const int32_t* rows, const int32_t* columns) {
          // The places come first, so that the writes to them can be announced.
          int32_t places[kEntryBlock + kAhead];
          for (int64_t i = 0; i < count; ++i) places[i] = mine[keys[first + i]]++;
          std::fill_n(places + count, kAhead, 0);
          const int32_t* const others = by_column ? rows : columns;
          for (int64_t i = 0; i < count; ++i) {
            __builtin_prefetch(out.indices + places[i + kAhead], 1);
            __builtin_prefetch(out.order + places[i + kAhead], 1);
            out.indices[places[i]] = others[i];
            out.order[places[i]] = first + i;
          }
        });
  });
}

}  // namespace

void compress_entries(const Entries& entries, bool by_column, BuilderMemory& memory) {
  // Beyond this, writes all over the result miss every cache, and two passes are faster than one.
  constexpr int32_t kCachedEntries = 1 << 20;
  const int32_t groups = by_column ? entries.columns : entries.rows, size = entries.size;
  const Grouping out{memory.result(groups + int64_t{1}), memory.result(size), memory.result(size)};
  const bool stored_so = entries.indptr && !by_column;

  if (entries.row && size > kCachedEntries &&
      is_scattered(by_column ? entries.column : entries.row, size, groups)) {
    const int threads = thread_count();
    const int32_t indices = by_column ? entries.rows : entries.columns;
    char* const scratch = memory.scratch(sorting_scratch_bytes(groups, indices, size, threads));
    return sort_entries(entries, by_column, threads, scratch, out);
  }
  if (stored_so) {
    std::copy_n(entries.indptr, groups + int64_t{1}, out.indptr);
  } else {
    group_by_counting(entries, by_column, out, memory);
  }
  pad_grouping(entries, out);
  // Entries that arrive row by row are sorted within each column already.
  if (entries.indptr && by_column) return;
  parallel_ranges(groups, 4.0 * size / (groups + 1.0), [&](int64_t begin, int64_t end) {
    if (const int32_t first = out.indptr[begin], last = out.indptr[end]; stored_so) {
      std::copy(entries.column + first, entries.column + last, out.indices + first);
      std::iota(out.order + first, out.order + last, first);
    }
    RowSorter sort_row;
    for (const int32_t* at = out.indptr + begin; at < out.indptr + end; ++at) {
      sort_row(out.indices + at[0], out.order + at[0], at[1] - at[0]);
    }
  });
}

void compress_sorted_rows(const Entries& entries, BuilderMemory& memory) {
  int32_t* const indptr = memory.result(entries.rows + int64_t{1});
  indptr[0] = 0;
  parallel_ranges(
      entries.rows, 1 + entries.size / (entries.rows + 1.0), [=](int64_t begin, int64_t end) {
        const auto start_of = [&](int64_t row) {
          return std::lower_bound(entries.row, entries.row + entries.size, row) - entries.row;
        };
        // The last entry of a row leaves its end, and an empty row takes that of the row before.
        int32_t* const ends = indptr + 1;
        int32_t reached = start_of(begin);
        std::fill(ends + begin, ends + end, 0);
        for (int64_t p = reached, last = start_of(end); p < last; ++p) ends[entries.row[p]] = p + 1;
        for (int64_t row = begin; row < end; ++row)
          ends[row] = reached = std::max(reached, ends[row]);
      });
}

}  // namespace sparse::cpu
