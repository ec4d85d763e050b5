// The weights of classical interpolation, for a square matrix in canonical form, and what the
// choice of its pattern shares with them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// A bit for each of up to 64 positions. Listing those that pass would be slower: on some processors
// every load waits until the addresses of all earlier stores are known.
template <class Test>
uint64_t bits_where(int32_t begin, int32_t end, Test test) {
  uint64_t bits = 0;
  for (int32_t p = begin + std::min(end - begin, 64); p > begin;) bits = 2 * bits + test(--p);
  return bits;
}

// Calls body(p) for the row's entries that pass the test, with no branch on each.
template <class Test, class Body>
void for_entries_where(const Compressed& a, int32_t row, Test test, Body body) {
  for (int64_t from = a.indptr[row], end = a.indptr[row + 1]; from < end; from += 64) {
    for (uint64_t bits = bits_where(from, end, test); bits != 0; bits &= bits - 1) {
      body(from + std::countr_zero(bits));
    }
  }
}

// Zero if it is not stored.
template <class T>
T element_of(const Compressed& a, const T* values, int32_t row, int32_t column) {
  int32_t at = a.indptr[row], size = a.indptr[row + 1] - at;
  if (size == 0) return 0;
  for (; size > 1; size -= size / 2) at += size / 2 & -int32_t{a.indices[at + size / 2] <= column};
  return a.indices[at] == column ? values[at] : 0;
}

// A row's sum, the sign of its diagonal, and the least that -sign * a[i, j] must be for i to depend
// strongly on j. That is infinite in a row that relaxation alone can solve.
struct RowStrength {
  double sum = 0, sign, least;

  template <class T>
  RowStrength(const Compressed& a, const T* values, int32_t row) {
    // Bilinear elements have a quarter beside their strong direction, which must not pass.
    constexpr double kStrong = 0.35, kDominant = 10;
    T diagonal = 0, lowest = 0, highest = 0, total = 0;
    for (int32_t p = a.indptr[row]; p < a.indptr[row + 1]; ++p) {
      const T value = values[p] * (a.indices[p] != row);
      diagonal += values[p] - value, sum += values[p];
      lowest = std::min(lowest, value), highest = std::max(highest, value);
      total += std::abs(value);
    }
    sign = diagonal < 0 ? -1 : 1;
    const double largest = diagonal < 0 ? highest : -lowest;
    // Across the weak direction of an anisotropy, finite elements have entries of the diagonal's
    // sign, which cancel others of half their size. Those are not strong either.
    const double cancelled = std::min(0.55 * (diagonal < 0 ? -lowest : highest), 0.6 * largest);
    const bool is_coupled = largest > 0 && kDominant * total > std::abs(diagonal);
    least = is_coupled ? std::max(kStrong * largest, cancelled) : INFINITY;
  }

  bool is_strong(double value) const { return -sign * value >= least; }
};

// A neighbour's row is not read beyond this length, or one hub would make the work quadratic.
constexpr int32_t kLongestNeighbor = 512;

// The weights for each row of `sources` that has at least `fewest`. A point that is its own only
// source gets a one. `fewest` is positive. `direct` is scratch of the size of `out`. For float and
// double.
template <class T>
void interpolation_weights(
    const Compressed& a, const T* values, const Compressed& sources, int32_t fewest, T* direct,
    T* out);

}  // namespace sparse::cpu
