// The weights of classical interpolation, for a square matrix in canonical form, and what the
// choice of its pattern shares with them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/runtime/interpolation_kernels.h"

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

// The weights for each row of `sources` that has at least `fewest`. A point that is its own only
// source gets a one. `fewest` is positive. `direct` is scratch of the size of `out`. For float and
// double.
template <class T>
void interpolation_weights(
    const Compressed& a, const T* values, const Compressed& sources, int32_t fewest, T* direct,
    T* out);

}  // namespace sparse::cpu
