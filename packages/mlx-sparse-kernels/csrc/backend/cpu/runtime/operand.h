// Dense operands: any strides, and leading axes that broadcast as a batch.
#pragma once

#include <vector>

#include "backend/cpu/runtime/types.h"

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

  // The bytes that `packed` needs, or zero if the last axis is contiguous already.
  int64_t packed_bytes() const;
  // Copies the data so that the last axis is contiguous. Other broadcast axes stay broadcast.
  Operand packed(char* to) const;
};

int64_t count_of(const Extents& shape);

}  // namespace sparse::cpu
