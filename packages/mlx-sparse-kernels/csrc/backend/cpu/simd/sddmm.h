// Dot products of pairs of rows.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// V is the number of vectors in a row, or 0 for a row too long to unroll.
template <class T, int N, int V>
void dot_rows(
    const int32_t* rows, const int32_t* columns, int32_t count, RealRows<T> a, RealRows<T> b,
    int64_t width, bool prefetch, Part<T>* out) {
  using Vector = Vec<Real<T>, N>;
  const int64_t whole = V > 0 ? V - 1 : ceil_div(width, N) - 1, last = width - N;
  // The lanes of the last vector that the one before has not already covered.
  Vector lane{};
  if constexpr (N > 1) {
    for (int i = 0; i < N; ++i) lane[i] = i;
  }
  const auto fresh = lane >= static_cast<Real<T>>(whole * N - last);

  for (int32_t p = 0; p < count; ++p) {
    if (prefetch) prefetch_row(b[columns[lesser(p + kPrefetchDistance, count - 1)]], width);
    const Part<T>*left = a[rows[p]], *right = b[columns[p]];
    // For complex rows, `straight` holds (ar br, ai bi) and `crossed` holds (-ar bi, ai br).
    Vector straight{}, crossed{};
    const auto add = [&](Vector u, Vector v) __attribute__((always_inline)) {
      straight += u * v;
      if constexpr (kIsComplex<T>) crossed += u * times_i<N>(v);
    };
    add(load<N>(left + last), load<N>(right + last));
    if constexpr (V != 1) {
      straight = fresh ? straight : Vector{};
      crossed = fresh ? crossed : Vector{};
    }
    int64_t v = 0;
    Vector straight_total{}, crossed_total{};
    const bool is_long = V == 0 && whole > kSegmentTerms;
    for (; is_long && whole - v > kSegmentTerms; straight = crossed = Vector{}) {
      for (int64_t end = v + kSegmentTerms; v < end; ++v)
        add(load<N>(left + v * N), load<N>(right + v * N));
      straight_total += straight, crossed_total += crossed;
    }
    for (; v < whole; ++v) add(load<N>(left + v * N), load<N>(right + v * N));
    if (is_long) straight += straight_total, crossed += crossed_total;

    if constexpr (kIsComplex<T>) {
      const auto re = fold<float, N, 2>(straight), im = fold<float, N, 2>(crossed);
      store<2>(out + 2 * p, Vec<float, 2>{re[0] - re[1], im[1] - im[0]});
    } else {
      store<1>(out + p, fold<Real<T>, N>(straight));
    }
  }
}

template <class T>
void sddmm(
    const int32_t* rows, const int32_t* columns, int32_t count, Rows a, Rows b, int32_t channels,
    bool prefetch, void* out) {
  const int64_t width = int64_t{channels} * kParts<T>;
  with_lanes<kLanes<T>, kParts<T>>(width, [&]<int N>(Count<N>) {
    constexpr int kUnrolled = N == kLanes<T> ? 4 : 1;
    const auto run = [&]<int V>(Count<V>) {
      dot_rows<T, N, V>(
          rows, columns, count, RealRows<T>(a), RealRows<T>(b), width, prefetch,
          static_cast<Part<T>*>(out));
    };
    const int64_t vectors = ceil_div(width, N);
    vectors <= kUnrolled ? with_count<kUnrolled>(vectors, run) : run(Count<0>{});
  });
}

}  // namespace
}  // namespace sparse::cpu
