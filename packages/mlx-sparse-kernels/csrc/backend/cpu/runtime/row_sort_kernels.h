// The table of simd/row_sort.cpp.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// Up to this length, comparing every pair in vectors is faster than a radix sort.
constexpr int32_t kShortRow = 160;

struct RowSortKernels {
  void (*sort_short_row)(int32_t* indices, int32_t* sources, int32_t count);
};

}  // namespace sparse::cpu
