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

#if defined(__AVX512VL__)
// A row of a product whose mask fits N vectors. Each term is added in the lane that has its column,
// so nothing is stored until the end. `factor(p)` is a value of the left row.
template <int N, class T, class Factor>
ALWAYS_INLINE void product_row_in_registers(
    const Compressed& mask, const Compressed& left, const Compressed& right, int32_t row,
    Factor factor, const T* right_values, T* out) {
  constexpr int W = kLanes<T>;
  const int64_t first = mask.indptr[row];
  const uint64_t used = (uint64_t{1} << (mask.indptr[row + 1] - first)) - 1;
  __m512i columns[N];
  Vec<T, W> sums[N] = {};
  UNROLLED
  for (int i = 0; i < N; ++i) {
    columns[i] = _mm512_maskz_loadu_epi32(used >> i * W, mask.indices + first + i * W);
  }
  for (int64_t p = left.indptr[row], end = left.indptr[row + 1]; p < end; ++p) {
    const Vec<T, W> a = factor(p) - Vec<T, W>{};
    const int32_t k = left.indices[p];
    for (int64_t q = right.indptr[k], stop = right.indptr[k + 1]; q < stop; ++q) {
      const Vec<T, W> b = right_values[q] - Vec<T, W>{};
      UNROLLED
      for (int i = 0; i < N; ++i) {
        if constexpr (W == 16) {
          const auto lane =
              _mm512_cmpeq_epi32_mask(columns[i], _mm512_set1_epi32(right.indices[q]));
          sums[i] = _mm512_mask3_fmadd_ps(a, b, sums[i], lane);
        } else {
          const auto lane = _mm256_cmpeq_epi32_mask(
              bits_as<__m256i>(columns[i]), _mm256_set1_epi32(right.indices[q]));
          sums[i] = _mm512_mask3_fmadd_pd(a, b, sums[i], lane);
        }
      }
    }
  }
  UNROLLED
  for (int i = 0; i < N; ++i) {
    if constexpr (W == 16) {
      _mm512_mask_storeu_ps(out + first + i * W, used >> i * W, sums[i]);
    } else {
      _mm512_mask_storeu_pd(out + first + i * W, used >> i * W, sums[i]);
    }
  }
}
#endif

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
#if defined(__AVX512VL__)
    if constexpr (std::is_same_v<T, Sum>) {
      const int64_t vectors = (last - first + kLanes<T> - 1) / kLanes<T>;
      if (!piece.by_dots && !mask.order && vectors <= 3) {
        with_count<3>(vectors, [&]<int N>(Count<N>) {
          product_row_in_registers<N>(mask, left, right, row, left_at, right_values, out);
        });
        continue;
      }
    }
#endif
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
        const auto add = [&](Sum* slot, int64_t q) {
          store<P>(slot, load<P>(slot) + times_right(factor, q));
        };
        int64_t q = right.indptr[left.indices[p]];
        // Four indices at once, as some processors hold a load until earlier stores have addresses.
        for (; q + 4 <= stop; q += 4) {
          Sum* slots[4];
          UNROLLED
          for (int i = 0; i < 4; ++i) slots[i] = at(right.indices[q + i]);
          UNROLLED
          for (int i = 0; i < 4; ++i) add(slots[i], q + i);
        }
        for (; q < stop; ++q) add(at(right.indices[q]), q);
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
