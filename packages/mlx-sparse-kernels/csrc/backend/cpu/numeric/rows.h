// How the functions of each row are split among threads. ops/rows.h defines them.
#pragma once

#include "backend/cpu/numeric/products.h"
#include "backend/cpu/runtime/row_kernels.h"

namespace sparse::cpu {

// Operands are (batch..., width), and the result is contiguous.
struct RowOperands {
  RowKernel kernel;
  Extents batch;
  Operand x, cotangent;
  char* out;
  const void *weight, *bias;
  double eps;
};

Task map_rows(const RowOperands&);

// The same for a function of each element, whose rows may be joined or cut.
Task map_elements(const RowOperands&);

Task layer_norm_gradient(const RowOperands&, const Kernels&, char* dweight, char* dbias, Scratch&);

}  // namespace sparse::cpu
