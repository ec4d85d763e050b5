// The vector kernels for several heads, in float32 and float64. The operands and results that have
// a row for each entry are contiguous, and in stored order.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

struct Heads {
  int64_t count, channels;
};

struct MultiheadKernels {
  // `out` is where the first of these rows goes.
  void (*spmm)(const Compressed&, const void* weights, Rows x, Heads, void* out);
  void (*sddmm)(
      const int32_t* rows, const int32_t* columns, int32_t count, Rows a, Rows b, Heads, void* out);
  void (*softmax)(const Compressed&, const void* scores, int64_t heads, bool safe, void* out);
  void (*softmax_derivative)(
      const Compressed&, const void* y, const void* g, int64_t heads, void* out);
};

}  // namespace sparse::cpu
