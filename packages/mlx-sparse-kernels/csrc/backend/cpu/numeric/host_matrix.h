// Products of one matrix with many vectors in turn, at once and in double precision.
#pragma once

#include <memory>
#include <vector>

#include "backend/cpu/numeric/sliced_matrix.h"
#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

class SpmvPlan;

// A CSR matrix over memory that its owner keeps alive. The indices must have been checked.
class HostMatrix {
 public:
  HostMatrix(const Compressed& pattern, const double* values);

  void multiply(const double* x, double* out) const;
  // A^T x, or with `gram` A^T A x in one pass. Each of a few runs of rows sums into a vector of its
  // own, so this suits a matrix with many entries in each column.
  void scatter(const double* x, bool gram, double* out) const;
  // A^T X for a row-major X, without the cost of transposing A.
  void scatter_block(const double* x, int64_t width, double* out) const;

 private:
  // Calls body(indices, values) with the narrowest copies.
  template <class Body>
  void with_entries(Body body) const;

  Compressed pattern_;
  const double* values_;
  std::shared_ptr<const SpmvPlan> plan_;
  std::unique_ptr<const SlicedMatrix> sliced_;
  // Where rows are long, memory is the limit. These are set if they lose nothing.
  std::unique_ptr<uint16_t[]> short_indices_;
  std::unique_ptr<float[]> short_values_;
  // The first row of each run, and the end. They do not depend on the number of threads.
  std::vector<int32_t> runs_;
};

}  // namespace sparse::cpu
