// Checking, inspecting and regrouping the indices of a pattern.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// What the checks return when nothing is wrong; otherwise they return the first faulty position.
constexpr int32_t kNoFault = -1;

// Copies indices that must lie in [low, high], a range that holds zero. Faulty ones become zero.
template <class Index>
int32_t check_indices(const Index* indices, int64_t size, int64_t low, int64_t high, int32_t* out);

// Copies offsets that must rise from zero to `entries`. If they do not, every row becomes empty.
template <class Index>
int32_t check_indptr(const Index* indptr, int64_t size, int64_t entries, int32_t* out);

// The row of each entry; zero for those that belong to none.
void expand_rows(const Entries&, int32_t* out);

enum Ordering : int32_t { kUnsorted, kSorted, kSortedAndUnique };

// How the entries are ordered by row and then column.
Ordering ordering_of(const Entries&);

// Writes each row's RowReuse. Returns whether enough rows are related to be worth a kernel's
// attention.
bool find_row_reuse(const Compressed&, RowReuse* out);

struct Grouping {
  int32_t* indptr;
  int32_t* indices;
  int32_t* order;
};

// Groups the entries by row or by column, keeping their order within a group.
void group_entries(const Entries&, bool by_column, const Grouping& out);

int64_t sorting_scratch_bytes(int32_t groups, int32_t indices, int32_t size, int threads);

// Groups the entries by row or by column and sorts each group by index. Equal ones keep their
// order.
void sort_entries(const Entries&, bool by_column, int threads, char* scratch, const Grouping& out);

// Fills the places of the entries that belong to no row.
void pad_grouping(const Entries&, const Grouping&);

}  // namespace sparse::cpu
