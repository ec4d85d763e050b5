// The vector kernel for a sparse product that has a ProductPlan.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

struct PlannedProductPiece {
  Compressed product, left;  // `indptr` and `rows` describe this piece alone
  Compressed right;
  const uint8_t* hits;  // see ProductPlan
  const void* left_values;
  const void* right_values;
  void* out;
};

// For float32 and float64. Null where no instruction spreads a vector's lanes by a mask.
struct PlannedProductKernels {
  void (*multiply)(const PlannedProductPiece&);
};

}  // namespace sparse::cpu
