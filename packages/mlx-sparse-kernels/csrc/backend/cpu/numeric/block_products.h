// Sparse products of matrices that consist of small dense blocks.
#pragma once

#include "backend/cpu/numeric/products.h"

namespace sparse::cpu {

// `masked_spgemm` by rows, for float32 or float64. The task is empty if the factors lack such
// blocks.
Task block_spgemm(
    const Compressed& mask, const SparseFactor& left, const SparseFactor& right, const Result&,
    Scratch&);

}  // namespace sparse::cpu
