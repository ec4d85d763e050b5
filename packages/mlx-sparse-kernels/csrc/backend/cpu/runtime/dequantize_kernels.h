// The table of simd/dequantize.cpp, for the real types.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// A matrix in the packing of ops/quantized_matmul.h, with contiguous output channels.
struct PackedMatrix {
  Rows codes, scales, biases;
  int64_t inputs, outputs;
  int group_size, bits;
};

struct DequantizeKernels {
  // Writes it as (inputs, outputs), row-major.
  void (*dequantize)(const PackedMatrix&, void* out);
};

}  // namespace sparse::cpu
