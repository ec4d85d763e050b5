// The vector kernel for sparse products of matrices that consist of small dense blocks.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

// The left factor's rows that are computed together, and so the reals for each column of the line.
constexpr int kBlockLanes = 8;

// Both factors have `reuse`, and the right one has no `order`.
struct BlockProductPiece {
  Compressed mask, left;  // `indptr` and `rows` describe this piece alone
  Compressed right;
  const void* left_values;
  const void* right_values;
  int lanes;   // 4 or kBlockLanes
  void* line;  // that many reals for each column of `right`
  void* out;
};

// For float32 and float64.
struct BlockKernels {
  void (*masked_spgemm)(const BlockProductPiece&);
};

}  // namespace sparse::cpu
