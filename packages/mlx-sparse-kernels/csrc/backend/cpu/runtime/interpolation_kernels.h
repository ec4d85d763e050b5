// The vector kernels for the weights of classical interpolation; see interpolation_weights.
#pragma once

#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {

// A row's sum, the sign of its diagonal, and the least that -sign * a[i, j] must be for i to depend
// strongly on j. That is infinite in a row that relaxation alone can solve.
struct RowStrength {
  double sum, sign, least;

  // `lowest`, `highest` and the `total` of magnitudes are of the row with a zero for its diagonal.
  // Always inline, so that no copy for another instruction set can be linked in its place.
  [[gnu::always_inline]] RowStrength(
      double row_sum, double diagonal, double lowest, double highest, double total)
      : sum(row_sum), sign(diagonal < 0 ? -1 : 1) {
    // Bilinear elements have a quarter beside their strong direction, which must not pass.
    constexpr double kStrong = 0.35, kDominant = 10;
    const double largest = diagonal < 0 ? highest : -lowest;
    // Across the weak direction of an anisotropy, finite elements have entries of the diagonal's
    // sign, which cancel others of half their size. Those are not strong either.
    const double opposed = 0.55 * (diagonal < 0 ? -lowest : highest);
    const double cancelled = opposed < 0.6 * largest ? opposed : 0.6 * largest;
    least = kStrong * largest > cancelled ? kStrong * largest : cancelled;
    if (!(largest > 0 && kDominant * total > sign * diagonal)) least = __builtin_inf();
  }

  template <class T>
  [[gnu::always_inline]] static RowStrength of(const Compressed& a, const T* values, int32_t row) {
    double sum = 0;
    T diagonal = 0, lowest = 0, highest = 0, total = 0;
    for (int32_t p = a.indptr[row]; p < a.indptr[row + 1]; ++p) {
      const T value = values[p] * (a.indices[p] != row);
      diagonal += values[p] - value, sum += values[p];
      lowest = value < lowest ? value : lowest, highest = value > highest ? value : highest;
      total += __builtin_fabs(value);
    }
    return {sum, diagonal, lowest, highest, total};
  }

  [[gnu::always_inline]] bool is_strong(double value) const { return -sign * value >= least; }
};

// A neighbour's row is not read beyond this length, or one hub would make the work quadratic.
constexpr int32_t kLongestNeighbor = 512;

struct InterpolationPiece {
  Compressed a, sources;
  const void* values;
  int32_t begin, end, fewest;
  void *direct, *out;  // on `sources`: the elements of `a`, and the weights
};

// For float32 and float64. `weights` needs the `direct` of all rows.
struct InterpolationKernels {
  void (*direct)(const InterpolationPiece&);
  void (*weights)(const InterpolationPiece&);
};

}  // namespace sparse::cpu
