// Sparse times sparse, at given positions.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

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

// `Sum` is the scalar that the line and the sums are kept in.
template <class T, class Sum>
void spgemm_rows(const SpgemmPiece& piece) {
  constexpr int P = kParts<T>;
  using Number = Vec<Sum, P>;
  const Compressed mask = piece.mask, left = piece.left, right = piece.right;
  const auto* left_values = static_cast<const Part<T>*>(piece.left_values);
  const auto* right_values = static_cast<const Real<T>*>(piece.right_reals);
  auto* const line = static_cast<Sum*>(piece.line);
  auto* const out = static_cast<Part<T>*>(piece.out);
  const auto position = [](const Compressed& pattern, int64_t p) {
    return (pattern.order ? pattern.order[p] : p) * P;
  };
  const auto at = [line](int64_t index) { return line + index * P; };
  const auto left_at = [&](int64_t p) {
    return convert<Sum, P>(load<P>(left_values + position(left, p)));
  };
  const auto put = [&](int64_t p, Number sum) {
    store<P>(out + position(mask, p), convert<Real<T>, P>(sum));
  };
  const auto times_right = [&](Number a, int64_t q) {
    const Number b = convert<Sum, P>(load<P>(right_values + q * P));
    if constexpr (kIsComplex<T>) {
      return a[0] * b + a[1] * Number{-b[1], b[0]};
    } else {
      return a * b;
    }
  };

  for (int32_t row = 0; row < mask.rows; ++row) {
    const int64_t first = mask.indptr[row], last = mask.indptr[row + 1];
    const int64_t begin = left.indptr[row], end = left.indptr[row + 1];
    if (first == last) continue;
    if (piece.by_dots) {
      // The line holds the left row, and is all zeros again afterwards.
      for (int64_t p = begin; p < end; ++p) {
        Sum* slot = at(left.indices[p]);
        store<P>(slot, load<P>(slot) + left_at(p));
      }
      for (int64_t p = first; p < last; ++p) {
        const auto term = [&](int64_t q) { return times_right(load<P>(at(right.indices[q])), q); };
        Number even{}, odd{};
        int64_t q = right.indptr[mask.indices[p]];
        const int64_t stop = right.indptr[mask.indices[p] + 1];
        for (; q + 1 < stop; q += 2) even += term(q), odd += term(q + 1);
        if (q < stop) even += term(q);
        put(p, even + odd);
      }
      for (int64_t p = begin; p < end; ++p) store<P>(at(left.indices[p]), Number{});
    } else {
      // The line collects the result's row. What lands outside the mask is never read.
      for (int64_t p = first; p < last; ++p) store<P>(at(mask.indices[p]), Number{});
      for (int64_t p = begin; p < end; ++p) {
        const Number factor = left_at(p);
        const int64_t stop = right.indptr[left.indices[p] + 1];
        _Pragma("GCC unroll 4") for (int64_t q = right.indptr[left.indices[p]]; q < stop; ++q) {
          Sum* slot = at(right.indices[q]);
          store<P>(slot, load<P>(slot) + times_right(factor, q));
        }
      }
      for (int64_t p = first; p < last; ++p) put(p, load<P>(at(mask.indices[p])));
    }
  }
}

template <class T>
void masked_spgemm(const SpgemmPiece& piece) {
  piece.long_sums ? spgemm_rows<T, double>(piece) : spgemm_rows<T, Real<T>>(piece);
}

}  // namespace
}  // namespace sparse::cpu
