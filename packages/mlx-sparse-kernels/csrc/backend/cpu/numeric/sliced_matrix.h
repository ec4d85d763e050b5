// A copy of a matrix of short, unrelated rows, laid out for many products with a vector.
#pragma once

#include <memory>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// Within each window of rows, those of one length are interleaved in slices. A product then has no
// branch on a row's length that could be mispredicted, and no sum across lanes.
class SlicedMatrix {
 public:
  virtual ~SlicedMatrix() = default;
  virtual void multiply(const double* x, double* out) const = 0;
};

// Null for a matrix that it does not suit.
std::unique_ptr<const SlicedMatrix> sliced(const Compressed& pattern, const double* values);

}  // namespace sparse::cpu
