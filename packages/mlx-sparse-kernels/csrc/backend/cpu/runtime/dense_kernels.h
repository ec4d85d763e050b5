// The vector kernels of the direct solvers, in double precision.
#pragma once

#include <cstdint>

namespace sparse::cpu {

// Columns of a dense matrix. Each is `shrink` nearer to the next than the one before was, so that a
// lower triangle needs no room for what is above it.
template <class T>
struct DenseBlock {
  T* data;
  int64_t stride;
  int64_t shrink = 0;

  // Always inlined, or the linker could give the baseline a copy for another instruction set.
  [[gnu::always_inline]] T* column(int64_t j) const {
    return data + j * stride - shrink * (j * (j - 1) / 2);
  }
  [[gnu::always_inline]] DenseBlock from(int64_t i, int64_t j) const {
    return {column(j) + i, stride - shrink * j, shrink};
  }
};

// c -= a b^T, from operands that `pack_left` and `pack_right` wrote.
struct TileProduct {
  DenseBlock<double> c;
  const double *a, *b;
  int32_t rows, columns, depth;
  // Column j of c starts at row diagonal + slope * j, if that is positive.
  int32_t diagonal, slope;
  bool overwrite;  // take c to be zero
};

// Right-hand sides that a wide solve takes together.
constexpr int kWideSolve = 8;

// For one scalar type. A complex number is two doubles, also in the strides of a DenseBlock.
struct PanelKernels {
  // y -= a x
  void (*subtract_columns)(
      DenseBlock<double> a, int32_t rows, int32_t columns, const double* x, double* y);
  // Both solve in place with [[L1, 0], [L2, I]], where the columns are [L1; L2] and L1 is unit
  // lower triangular: `backward` with its transpose. The second of each takes rows of kWideSolve
  // scalars.
  using Solve = void(DenseBlock<double> lower, int32_t rows, int32_t columns, double* x);
  Solve *forward[2], *backward[2];
};

struct DenseKernels {
  int tile_rows, tile_columns;
  // Both write strips of a tile's height or width, the last one padded. `scales` has a factor for
  // each column, or is null.
  using Pack =
      void(DenseBlock<double>, int32_t rows, int32_t depth, const double* scales, double* out);
  Pack *pack_left, *pack_right;
  void (*multiply)(const TileProduct&);
  // The largest modulus, which passes over NaN.
  double (*largest)(const double* x, int32_t size);
  void (*scale)(const double* x, int32_t size, double factor, double* out);
  PanelKernels panels[2];  // real, complex
};

// Those of the instruction set in use.
const DenseKernels& dense_kernels();

}  // namespace sparse::cpu
