// The patterns of sums and products.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// Merges neighbours with equal indices within each row. Writes the merged offsets and indices, and
// where each merged entry's run starts among the old ones, followed by the end of the last.
void merge_duplicates(const Compressed& sorted, int32_t* indptr, int32_t* indices, int32_t* runs);

// The scratch that the two functions below need for a right factor of this size.
int64_t product_scratch_bytes(int32_t rows, int32_t columns, int32_t entries, int threads);

// Row offsets for the positions that left @ right can reach. If there are more than int32 can
// count, the last offset is -1.
void count_product(
    const Compressed& left, const Compressed& right, int threads, char* scratch, int32_t* indptr);

// Their columns, sorted within each row.
void list_product(
    const int32_t* indptr, const Compressed& left, const Compressed& right, int threads,
    char* scratch, int32_t* indices);

}  // namespace sparse::cpu
