// Inner products and linear combinations of the columns of row-major (n, k) matrices. They are
// bound by memory, so they are compiled for the baseline alone.
#pragma once

#include <algorithm>
#include <complex>

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

// The elements of one task. It is fixed, so that no sum depends on the number of threads.
constexpr int64_t kColumnPiece = 16384;

// Without the library's recovery of infinities, which keeps a loop from being vectorized.
template <class T>
T plain_product(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a * b;
  } else {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }
}

// Calls body(piece, first element, elements) on runs of whole rows.
template <class Body>
void for_each_piece(int64_t n, int64_t k, int64_t rows, Body body) {
  parallel_for(ceil_div(n, rows), threads_for(n * k / 2.0), [&](int64_t piece, int) {
    body(piece, piece * rows * k, std::min(rows, n - piece * rows) * k);
  });
}

inline int64_t inner_piece_rows(int64_t k) {
  return std::max<int64_t>(64, kColumnPiece / k);
}

inline double column_inner_scratch_bytes(int64_t n, int64_t k) {
  return (ceil_div(n, inner_piece_rows(k)) + 1.0) * k * sizeof(std::complex<double>);
}

// out[j] = sum over i of conj(a[i, j]) b[i, j], in double precision.
template <class T>
void column_inner(const T* a, const T* b, int64_t n, int64_t k, void* scratch, T* out) {
  constexpr bool kReal = std::is_floating_point_v<T>;
  using Sum = std::conditional_t<kReal, double, std::complex<double>>;
  const auto term = [&](int64_t i) {
    if constexpr (kReal) {
      return Sum(a[i]) * b[i];
    } else {
      return plain_product(std::conj(Sum(a[i])), Sum(b[i]));
    }
  };
  const int64_t rows = inner_piece_rows(k), size = std::max<int64_t>(1, ceil_div(n, rows)) * k;
  Sum* const partial = static_cast<Sum*>(scratch);
  std::fill_n(partial, size, Sum{});
  for_each_piece(n, k, rows, [&](int64_t piece, int64_t i, int64_t count) {
    const int64_t end = i + count;
    Sum* __restrict const sums = partial + piece * k;
    if (constexpr int kWays = 16; kWays % k == 0) {
      Sum ways[kWays] = {};
      for (; i + kWays <= end; i += kWays) {
        for (int way = 0; way < kWays; ++way) ways[way] += term(i + way);
      }
      for (int way = 0; way < kWays; ++way) sums[way % k] += ways[way];
    }
    for (; i < end; i += k) {
      for (int64_t j = 0; j < k; ++j) sums[j] += term(i + j);
    }
  });
  for (int64_t i = k; i < size; ++i) partial[i % k] += partial[i];
  for (int64_t j = 0; j < k; ++j) out[j] = T(partial[j]);
}

// out[i, j] = alpha[j] x[i, j] + beta[j] y[i, j], without the second term where beta[j] is zero.
template <class T>
void column_combine(
    const T* alpha, const T* x, const T* beta, const T* y, int64_t n, int64_t k, T* out) {
  for_each_piece(n, k, ceil_div(kColumnPiece, k), [&](int64_t, int64_t first, int64_t count) {
    if (k == 1) {
      const T a = *alpha, b = *beta;
      if (b == T{}) {
        for (int64_t i = first; i < first + count; ++i) out[i] = plain_product(a, x[i]);
        return;
      }
      for (int64_t i = first; i < first + count; ++i) {
        out[i] = plain_product(a, x[i]) + plain_product(b, y[i]);
      }
      return;
    }
    for (int64_t i = first; i < first + count; i += k) {
      for (int64_t j = 0; j < k; ++j) {
        const T other = y[i + j];
        out[i + j] = plain_product(alpha[j], x[i + j]) +
                     plain_product(beta[j], beta[j] == T{} ? T{} : other);
      }
    }
  });
}

}  // namespace sparse::cpu
