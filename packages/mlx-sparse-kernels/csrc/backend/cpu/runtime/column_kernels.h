// Vector kernels on a few rows of row-major matrices, with a factor or a sum for each column.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

struct ColumnTerm {
  const void* factors;  // null for ones. Where one is zero, the values may be anything.
  const void* values;
};

// For float32, float64 and complex64. `out` may be one of the operands. A sum is one double for
// each real of a row.
struct ColumnKernels {
  static constexpr int kMostTerms = 3;

  void (*combine)(const ColumnTerm*, int terms, int64_t rows, int64_t columns, void* out);
  void (*multiply)(const void* a, const void* b, int64_t size, void* out);
  // Conjugates a.
  void (*inner)(const void* a, const void* b, int64_t rows, int64_t columns, double* sums);
  void (*abs_sum)(const void* a, int64_t rows, int64_t columns, double* sums);
};

}  // namespace sparse::cpu
