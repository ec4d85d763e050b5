// Dense operands: any strides, and leading axes that broadcast as a batch.
#pragma once

#include <vector>

#include "backend/cpu/runtime/scratch.h"

namespace sparse::cpu {

using Extents = std::vector<int64_t>;

struct Operand {
  const char* data = nullptr;  // null for an operand that was left out
  int value_size = 0;
  Extents shape;
  Extents strides;  // in elements
  int core_rank = 0;

  // Negative axes, counted from the last.
  int64_t extent(int axis) const { return shape[shape.size() + axis]; }
  int64_t stride(int axis) const { return strides[strides.size() + axis]; }

  // The start of the data for one member of the result's batch, numbered in row-major order.
  const char* member(const Extents& batch, int64_t index) const;
  Rows rows(const Extents& batch, int64_t index) const {
    return {member(batch, index), stride(-2)};
  }

  // Whether that many trailing axes are row-major.
  bool is_contiguous(int axes) const;
  // Points this at a copy in which they are, which the task makes. Other broadcast axes stay so.
  Task make_contiguous(int axes, Scratch&);
};

template <class Shape>
int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

}  // namespace sparse::cpu
