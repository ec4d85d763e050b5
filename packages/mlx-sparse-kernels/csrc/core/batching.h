// The rules for batch axes, which lead an operand and broadcast. An operand's core rank is the
// number of its trailing axes that are not batch.
#pragma once

#include <functional>
#include <span>

#include "core/errors.h"

namespace sparse {

// Makes each mapped axis the first batch axis, ahead of all that any operand has. An operand with a
// negative core rank takes no part.
Arrays mapped_to_batch(
    Arrays operands, std::span<const int> axes, const std::vector<int>& core_ranks, mx::Stream);

// One call for each slice of the mapped axes, with the results stacked on axis 0.
std::pair<Arrays, std::vector<int>> map_slices(
    const Arrays& inputs, const std::vector<int>& axes, mx::Stream stream,
    const std::function<Arrays(const Arrays&)>& function);

// The type that sums are kept in.
inline mx::Dtype widened(mx::Dtype dtype) {
  return mx::promote_types(dtype, mx::float32);
}

// real + i imag, in complex64.
array from_parts(const array& real, const array& imag, mx::Stream);

// Keeps the axes. MLX sums the half types in their own precision, and on the CPU adds float32 terms
// one by one, so both are widened.
array precise_sum(const array&, const std::vector<int>& axes, mx::Stream);

// Sums a cotangent over the axes along which `primal` was broadcast.
array sum_like(const array& cotangent, const array& primal, mx::Stream);

}  // namespace sparse
