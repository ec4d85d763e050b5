// The table of simd/log1p.cpp, for float32 and float64.
#pragma once

#include <cstdint>

namespace sparse::cpu {

struct Log1pKernels {
  void (*log1p)(const void* x, int64_t count, void* out);
};

}  // namespace sparse::cpu
