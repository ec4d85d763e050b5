#include "backend/cpu/structure/patterns.h"

#include <atomic>
#include <numeric>

#include "backend/cpu/runtime/index_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/moves.h"
#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

constexpr int32_t kAhead = 16;

const IndexKernels& index_kernels() {
  return vector_kernels<IndexKernels>(ValueType::float32);
}

// Returns whether any index was outside [low, high].
template <class Index>
bool copy_in_range(const Index* from, int64_t size, int32_t low, int32_t high, int32_t* out) {
  std::atomic<bool> any{false};
  parallel_ranges(size, 0.5, [&, &kernels = index_kernels()](int64_t begin, int64_t end) {
    const auto copy =
        std::get<sizeof(Index) == 8>(std::pair{kernels.copy_in_range32, kernels.copy_in_range64});
    if (copy(from + begin, end - begin, low, high, out + begin)) any = true;
  });
  return any;
}

template <class Test>
int32_t first_fault(int64_t size, Test is_faulty) {
  int64_t first = 0;
  while (first < size - 1 && !is_faulty(first)) ++first;
  return static_cast<int32_t>(std::min<int64_t>(first, INT32_MAX));
}

// Calls visit(entry, key, other index) for the entries whose key is in [low, high), in order.
// foresee(soon, later) sees two keys that are still to come, so that it can prefetch.
template <class Foresee, class Visit>
void for_keys(
    const Entries& entries, bool by_column, int32_t low, int32_t high, Foresee foresee,
    Visit visit) {
  for_entry_blocks(
      entries, 0, used_entries(entries),
      [&](int64_t first, int64_t count, const int32_t* keys, const int32_t* others) {
        if (by_column) std::swap(keys, others);
        // Listed without a branch, which shuffled keys would make unpredictable.
        int32_t chosen[kEntryBlock], size = 0;
        for (int32_t i = 0; i < count; ++i) {
          chosen[size] = i;
          size += static_cast<uint32_t>(keys[i] - low) < static_cast<uint32_t>(high - low);
        }
        for (int32_t i = 0; i < size; ++i) {
          if (i + 2 * kAhead < size)
            foresee(keys[chosen[i + kAhead]], keys[chosen[i + 2 * kAhead]]);
          visit(first + chosen[i], keys[chosen[i]], others[chosen[i]]);
        }
      });
}

}  // namespace

template <class Index>
int32_t check_indices(const Index* indices, int64_t size, int64_t low, int64_t high, int32_t* out) {
  if (!copy_in_range(indices, size, low, high, out)) return kNoFault;
  return first_fault(size, [=](int64_t i) { return indices[i] < low || indices[i] > high; });
}

template <class Index>
int32_t check_indptr(const Index* indptr, int64_t size, int64_t entries, int32_t* out) {
  if (size == 0) return kNoFault;
  if (!copy_in_range(indptr, size, 0, entries, out) && out[0] == 0 && out[size - 1] == entries &&
      index_kernels().count_steps(out, size - 1).falls == 0) {
    return kNoFault;
  }
  std::fill_n(out, size, 0);
  return first_fault(size, [=](int64_t i) {
    return (i == 0 ? indptr[0] != 0 : indptr[i] < indptr[i - 1]) || indptr[i] > entries;
  });
}

template int32_t check_indices(const int32_t*, int64_t, int64_t, int64_t, int32_t*);
template int32_t check_indices(const int64_t*, int64_t, int64_t, int64_t, int32_t*);
template int32_t check_indptr(const int32_t*, int64_t, int64_t, int32_t*);
template int32_t check_indptr(const int64_t*, int64_t, int64_t, int32_t*);

void expand_rows(const Entries& entries, int32_t* out) {
  const int64_t used = used_entries(entries);
  number_runs(entries.indptr, entries.rows, 0, out);
  std::fill(out + used, out + entries.size, 0);
}

Ordering ordering_of(const Entries& entries) {
  std::atomic<int64_t> all_falls{0}, all_repeats{0};
  const int32_t *rows = entries.row, *columns = entries.column, *indptr = entries.indptr;
  // Compares each entry with the one before, in vectors, and then takes back the starts of rows.
  const int64_t pairs = std::max(used_entries(entries) - 1, 0);
  parallel_ranges(pairs, 0.25, [&](int64_t begin, int64_t end) {
    if (all_falls > 0) return;
    int32_t falls = 0, repeats = 0;
    if (rows) {
      for (int64_t p = begin; p < end; ++p) {
        const bool same_row = rows[p + 1] == rows[p];
        falls += (rows[p + 1] < rows[p]) | (same_row & (columns[p + 1] < columns[p]));
        repeats += same_row & (columns[p + 1] == columns[p]);
      }
    } else {
      const Steps steps = index_kernels().count_steps(columns + begin, end - begin);
      falls = steps.falls, repeats = steps.repeats;
      const int32_t* start = std::upper_bound(indptr, indptr + entries.rows, begin);
      for (; *start <= end; ++start) {
        const bool is_new = start[0] != start[-1];
        falls -= is_new & (columns[*start] < columns[*start - 1]);
        repeats -= is_new & (columns[*start] == columns[*start - 1]);
      }
    }
    all_falls += falls, all_repeats += repeats;
  });
  return all_falls ? kUnsorted : all_repeats ? kSorted : kSortedAndUnique;
}

void group_entries(const Entries& entries, bool by_column, const Grouping& out) {
  const int64_t groups = by_column ? entries.columns : entries.rows, used = used_entries(entries);
  // Each thread reads every entry but places only its own range of keys, so more gain little.
  const int threads = std::min(threads_for(used), 8);
  const auto on_each_thread = [&](auto foresee, auto visit) {
    parallel_for(threads, threads, [&](int64_t part, int) {
      for_keys(
          entries, by_column, groups * part / threads, groups * (part + 1) / threads, foresee,
          visit);
    });
  };

  // A group's cursor ends where the next group starts, so the cursors become the offsets.
  int32_t* cursors = out.indptr + 1;
  std::fill_n(out.indptr, groups + 1, 0);
  on_each_thread([](int32_t, int32_t) {}, [&](int64_t, int32_t key, int32_t) { ++cursors[key]; });
  std::exclusive_scan(cursors, cursors + groups, cursors, 0);
  const auto foresee = [&](int32_t soon, int32_t later) {
    __builtin_prefetch(cursors + later, 1);
    __builtin_prefetch(out.indices + cursors[soon], 1);
    __builtin_prefetch(out.order + cursors[soon], 1);
  };
  on_each_thread(foresee, [&](int64_t entry, int32_t key, int32_t other) {
    const int32_t at = cursors[key]++;
    out.indices[at] = other;
    out.order[at] = static_cast<int32_t>(entry);
  });
  pad_grouping(entries, out);
}

void pad_grouping(const Entries& entries, const Grouping& out) {
  const int32_t used = used_entries(entries);
  std::fill(out.indices + used, out.indices + entries.size, 0);
  std::iota(out.order + used, out.order + entries.size, used);
}

}  // namespace sparse::cpu
