// The rules for batch axes, which lead an operand and broadcast. An operand's core rank is the
// number of its trailing axes that are not batch.
#pragma once

#include <functional>
#include <span>

#include "ops/common.h"

namespace sparse {

// The vmap rule of a primitive that takes a batch: each mapped axis becomes the first batch axis,
// ahead of all that any operand has.
Arrays mapped_to_batch(
    Arrays operands, std::span<const int> axes, const std::vector<int>& core_ranks, mx::Stream);

// The vmap rule of last resort: one call for each slice, with the results stacked on axis 0.
std::pair<Arrays, std::vector<int>> map_slices(
    const Arrays& inputs, const std::vector<int>& axes, mx::Stream stream,
    const std::function<Arrays(const Arrays&)>& function);

// Keeps the axes. MLX sums the half types in their own precision, which stalls after a few thousand
// terms, so they are widened.
array precise_sum(const array&, const std::vector<int>& axes, mx::Stream);

// Sums a cotangent over the axes along which `primal` was broadcast.
array sum_like(const array& cotangent, const array& primal, mx::Stream);

}  // namespace sparse
