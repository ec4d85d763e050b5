// The structure builders. A "fault" is the first faulty position, or -1.
#pragma once

#include <array>

#include "ops/sparsity.h"

namespace sparse {

using Triple = std::array<int32_t, 3>;

// An int32 copy that is safe to use whatever came in, and the fault.
Arrays check_indices(const array& indices, int32_t low, int32_t high, mx::StreamOrDevice);
Arrays check_indptr(const array& indptr, int32_t entries, mx::StreamOrDevice);

array expand_rows(const Pattern&, mx::StreamOrDevice);

// 0 if unsorted, 1 if sorted, 2 if also free of duplicates.
array ordering(const Pattern&, mx::StreamOrDevice);

// Offsets, indices and order.
Arrays group_entries(const Pattern&, bool by_column, bool sort, mx::StreamOrDevice);

// For a pattern that is sorted by row: the merged offsets and indices, and the offsets of the runs.
Arrays merge_repeats(const Pattern&, mx::StreamOrDevice);

// The offsets of a product's rows, ending in -1 if int32 cannot hold them, and then its columns.
array count_product(const Sparsity& left, const Sparsity& right, mx::StreamOrDevice);
array list_product(
    const Sparsity& left, const Sparsity& right, const array& indptr, int32_t size,
    mx::StreamOrDevice);

// The table, the distinct cells, each row's cell and their count.
Arrays hash_coordinates(
    const array& coords, const array& active, Triple stride, mx::StreamOrDevice);

// An (outputs, taps) table of rows of `hashed`, with -1 for absent ones.
array find_neighbors(
    const array& table, const array& hashed, const array& outputs, const array& active,
    Triple stride, const array& offsets, mx::StreamOrDevice);

array count_neighbors(const array& neighbors, mx::StreamOrDevice);

// The source row and the tap of each pair. `capacity` must be at least their number.
Arrays list_neighbors(
    const array& neighbors, const array& indptr, int32_t capacity, mx::StreamOrDevice);

}  // namespace sparse
