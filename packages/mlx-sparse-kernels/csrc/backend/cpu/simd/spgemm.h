// Sparse times sparse, at given positions.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

template <class T>
using Number = Vec<Real<T>, kParts<T>>;

template <class T>
ALWAYS_INLINE Number<T> times(Number<T> a, Number<T> b) {
  if constexpr (kIsComplex<T>) {
    return a[0] * b + a[1] * times_i<2>(b);
  } else {
    return a * b;
  }
}

template <class T>
void gather_values(
    const void* values, const int32_t* order, int64_t begin, int64_t end, void* out) {
  constexpr int P = kParts<T>;
  for (int64_t p = begin; p < end; ++p) {
    const int64_t from = order ? order[p] : p;
    store<P>(
        static_cast<Real<T>*>(out) + p * P,
        load<P>(static_cast<const Part<T>*>(values) + from * P));
  }
}

template <class T>
void masked_spgemm(const SpgemmPiece& piece) {
  constexpr int P = kParts<T>;
  const Compressed mask = piece.mask, left = piece.left, right = piece.right;
  const auto* left_values = static_cast<const Part<T>*>(piece.left_values);
  const auto* right_values = static_cast<const Real<T>*>(piece.right_reals);
  auto* const line = static_cast<Real<T>*>(piece.line);
  auto* const out = static_cast<Part<T>*>(piece.out);
  const auto position = [](const Compressed& pattern, int64_t p) {
    return (pattern.order ? pattern.order[p] : p) * P;
  };
  const auto at = [line](int64_t index) { return line + index * P; };

  for (int32_t row = 0; row < mask.rows; ++row) {
    const int64_t first = mask.indptr[row], last = mask.indptr[row + 1];
    const int64_t begin = left.indptr[row], end = left.indptr[row + 1];
    if (first == last) continue;
    if (piece.by_dots) {
      // The line holds the left row, and is all zeros again afterwards.
      for (int64_t p = begin; p < end; ++p) {
        Real<T>* slot = at(left.indices[p]);
        store<P>(slot, load<P>(slot) + load<P>(left_values + position(left, p)));
      }
      for (int64_t p = first; p < last; ++p) {
        const auto term = [&](int64_t q) {
          return times<T>(load<P>(at(right.indices[q])), load<P>(right_values + q * P));
        };
        Number<T> even{}, odd{};
        int64_t q = right.indptr[mask.indices[p]];
        const int64_t stop = right.indptr[mask.indices[p] + 1];
        for (; q + 1 < stop; q += 2) even += term(q), odd += term(q + 1);
        if (q < stop) even += term(q);
        store<P>(out + position(mask, p), even + odd);
      }
      for (int64_t p = begin; p < end; ++p) store<P>(at(left.indices[p]), Number<T>{});
    } else {
      // The line collects the result's row. What lands outside the mask is never read.
      for (int64_t p = first; p < last; ++p) store<P>(at(mask.indices[p]), Number<T>{});
      for (int64_t p = begin; p < end; ++p) {
        const Number<T> factor = load<P>(left_values + position(left, p));
        const int64_t stop = right.indptr[left.indices[p] + 1];
        _Pragma("GCC unroll 4") for (int64_t q = right.indptr[left.indices[p]]; q < stop; ++q) {
          Real<T>* slot = at(right.indices[q]);
          store<P>(slot, load<P>(slot) + times<T>(factor, load<P>(right_values + q * P)));
        }
      }
      for (int64_t p = first; p < last; ++p) {
        store<P>(out + position(mask, p), load<P>(at(mask.indices[p])));
      }
    }
  }
}

}  // namespace
}  // namespace sparse::cpu
