// The vector kernels of the eigenvalue solvers. Each works on a piece of the columns of a basis,
// whose vectors are rows of doubles.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// The columns that `combine` copies aside at a time.
constexpr int64_t kCombinedColumns = 128;

struct BasisKernels {
  // out[i] = rows[i] . w
  void (*dots)(
      const double* const* rows, int count, int64_t at, int64_t size, const double* w, double* out);
  // w -= sum of factors[i] rows[i]. Returns w . w.
  double (*subtract)(
      const double* const* rows, const double* factors, int count, int64_t at, int64_t size,
      double* w);
  void (*scale)(const double* w, int64_t size, double factor, double* out);
  // Overwrites the first `kept` rows with the row-major (kept, count) weights times the first
  // `count`. The size is at most kCombinedColumns, and scratch holds `count` rows of that many.
  void (*combine)(
      const double* weights, int kept, int count, double* basis, int64_t stride, int64_t size,
      double* scratch);
};

}  // namespace sparse::cpu
