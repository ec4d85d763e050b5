// relation_matmul with weights that are not in memory as values.
#pragma once

#include "backend/cpu/numeric/products.h"

namespace sparse::cpu {

struct ComputedWeights {
  std::function<void(int64_t member, int64_t tap, char* to)> write_tap;
  bool batched;  // whether they may differ between the members of the batch
};

// If `write_tap` is set, `weights` has no data and gives the shape and strides of what that writes.
Task relation_matmul(
    const Relation&, const Operand& x, const Operand& weights, const Operand& bias, int32_t groups,
    const Result&, Scratch&, const ComputedWeights&);

}  // namespace sparse::cpu
