// The vector kernels of activations, softmax and layer normalization, which treat each row alone.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

struct RowRun {
  Rows x, cotangent;          // the second has no data in a forward pass
  const void *weight, *bias;  // of layer normalization; null if left out
  double eps;
  int64_t rows, width;
  void* out;   // contiguous
  void* sums;  // reals to which the gradients of the weight and then of the bias add; may be null
};

using RowKernel = void (*)(const RowRun&);

// With a cotangent, each gives the gradient instead. For softmax, x is then the forward result.
struct RowKernels {
  RowKernel activations[5];  // in the order of Activation::Kind
  RowKernel softmax, layer_norm;
};

}  // namespace sparse::cpu
