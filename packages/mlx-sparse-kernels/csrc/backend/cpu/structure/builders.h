// Builders of patterns whose size depends on the indices. They run on the caller's thread, where
// they may throw, and take time linear in the entries. "Sources" say, for each new entry, where its
// value is stored. They follow an operand's `order`.
#pragma once

#include <span>

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {

class BuilderMemory {
 public:
  // The builder's next result, uninitialized. Throws if an MLX axis cannot hold it.
  virtual int32_t* result(int64_t count) = 0;
  // Uninitialized, and freed when the builder returns.
  virtual char* scratch(int64_t bytes) = 0;

  template <class T>
  T* scratch_of(int64_t count) {
    return reinterpret_cast<T*>(scratch(count * sizeof(T)));
  }

 protected:
  ~BuilderMemory() = default;
};

// Positions along an axis: a list, or else a range.
struct Positions {
  const int32_t* list;
  int32_t start, step, count;

  int32_t operator[](int64_t i) const { return list ? list[i] : start + i * step; }
};

// The source of an entry that an operand lacks.
constexpr int32_t kAbsent = -1;

// Calls body(begin, end) on runs of rows that have about equal numbers of entries.
template <class Body>
void for_balanced_rows(const Compressed& a, int64_t entries, Body body) {
  const int threads = threads_for(2.0 * entries + a.rows);
  const RowRuns runs(a, ceil_div(RowRuns::units(a), threads == 1 ? 1 : 16 * threads));
  parallel_for(runs.size(), threads, [&](int64_t run, int) {
    const auto [begin, end] = runs[run];
    body(begin, end);
  });
}

// Turns the counts in indptr[1..rows] into offsets, and returns their exact total.
int64_t counts_to_offsets(int32_t* indptr, int64_t rows);

// The entries that `keep` marks: their offsets, or rows if `as_coo`; columns; and sources.
void filter_entries(const Entries&, const bool* keep, bool as_coo, BuilderMemory&);

// The same, for the entries with low <= column - row <= high.
void filter_band(const Entries&, int32_t low, int32_t high, bool as_coo, BuilderMemory&);

// Whole rows: offsets, columns, and the source of each row's first entry.
void select_rows(const Compressed&, Positions rows, BuilderMemory&);

// Each of those rows crossed with each of those columns: offsets, columns and sources.
void select_block(const Compressed&, Positions rows, Positions columns, bool sort, BuilderMemory&);

// For sorted rows, the entries at each (rows[i], columns[i]): offsets and sources.
void find_entries(const Compressed&, Positions rows, Positions columns, BuilderMemory&);

// For float32 or float64 values, the first largest entry of each row or column. It is kAbsent for
// an empty one, and for one with fewer than `full` entries, all negative. NaN is the largest, or
// with `skip_nan` the smallest.
void largest_entries(
    const Entries&, bool by_column, const void* values, int value_size, int64_t full, bool skip_nan,
    BuilderMemory&);

// The entries grouped by row or by column, and sorted: offsets, indices and sources.
void compress_entries(const Entries&, bool by_column, BuilderMemory&);

// The offsets of rows that never decrease.
void compress_sorted_rows(const Entries&, BuilderMemory&);

// For sorted rows: offsets and columns without duplicates, and the offsets of the runs of those.
// The last two are left out if there are none.
void merge_duplicates(const Compressed&, BuilderMemory&);

// The union or intersection of canonical patterns: offsets, columns, and the sources in each.
void merge_patterns(const Compressed&, const Compressed&, bool unite, BuilderMemory&);

struct Block {
  Entries entries;
  bool transposed;
  int32_t top, left;
};

// The blocks' entries, one block after another: rows and columns.
void stack_as_coo(std::span<const Block>, BuilderMemory&);

// For blocks stored by row: offsets, columns, and the sources and perhaps offsets of `Moves` on all
// the blocks' values. Those are left out if the values are in order already.
void stack_as_csr(std::span<const Block>, int32_t rows, BuilderMemory&);

}  // namespace sparse::cpu
