// The loops of multigrid's set-up and cycle, for float and double.
#pragma once

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// See RowNorms. `weights` is scratch for a number in each row, or null for plain sums.
template <class T>
void row_norms(const Compressed& a, const T* values, T* weights, T* diagonal, T* norms);

// Replaces the row-major product by base + weight * scale * (b - product). Any of the three may be
// null.
template <class T>
void finish_relaxation(
    int64_t rows, int64_t width, T weight, const T* b, const T* scale, const T* base, T* product);

}  // namespace sparse::cpu
