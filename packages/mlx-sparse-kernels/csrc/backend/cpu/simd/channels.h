// Passes over the rows of a matrix with one factor, or one sum, for each channel.
#pragma once

#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// Loads from a row or a vector, which gives `otherwise` if it was left out.
template <int N, class S>
ALWAYS_INLINE Vec<Real<S>, N> load_or(const S* from, int64_t at, Real<S> otherwise) {
  return from ? load<N>(from + at) : Vec<Real<S>, N>{} + otherwise;
}

template <class T>
ALWAYS_INLINE const T* row_or_null(Rows rows, int64_t row) {
  return rows.data ? static_cast<const T*>(rows.data) + row * rows.stride : nullptr;
}

template <class T>
void channel_affine(const ChannelOperands& in, int64_t begin, int64_t end, void* out) {
  using R = Real<T>;
  const auto *center = static_cast<const R*>(in.center), *scale = static_cast<const R*>(in.scale),
             *shift = static_cast<const R*>(in.shift);
  const int64_t width = in.width;
  const bool rectify = in.rectify;
  with_lanes<kLanes<T>>(width, [&]<int N>(Count<N>) {
    const Vec<R, N> zero{};
    for (int64_t row = begin; row < end; ++row) {
      const T *x = row_or_null<T>(in.x, row), *other = row_or_null<T>(in.other, row),
              *gate = row_or_null<T>(in.gate, row);
      T* to = static_cast<T*>(out) + row * width;
      for (int64_t i = 0; i < width; i += N) {
        const int64_t at = lesser(i, width - N);
        auto y = (load<N>(x + at) - load_or<N>(center, at, 0)) * load_or<N>(scale, at, 1) +
                 load_or<N>(shift, at, 0);
        if (other) y += load<N>(other + at);
        // Both comparisons are false for NaN, which therefore passes.
        if (gate) y = load<N>(gate + at) <= zero ? zero : y;
        if (rectify) y = y <= zero ? zero : y;
        store<N>(to + at, y);
      }
    }
  });
}

template <class T>
void channel_sums(const ChannelOperands& in, int64_t begin, int64_t end, void* out) {
  using R = Real<T>;
  // Few enough rows to stay in the first-level cache while each vector of channels takes its turn.
  constexpr int64_t kRows = 16;
  const auto* center = static_cast<const R*>(in.center);
  const int64_t width = in.width;
  R* sums = static_cast<R*>(out);
  std::memset(sums, 0, 2 * width * sizeof(R));
  for (int64_t first = begin; first < end; first += kRows) {
    int64_t at = 0;
    while (at < width) {
      with_lanes<kLanes<T>>(width - at, [&]<int N>(Count<N>) {
        const Vec<R, N> zero{}, middle = load_or<N>(center, at, 0);
        Vec<R, N> plain{}, products{};
        for (int64_t row = first; row < lesser(first + kRows, end); ++row) {
          auto x = load<N>(row_or_null<T>(in.x, row) + at) - middle;
          auto other = in.other.data ? load<N>(row_or_null<T>(in.other, row) + at) : x;
          if (in.gate.data) {
            const auto closed = load<N>(row_or_null<T>(in.gate, row) + at) <= zero;
            x = closed ? zero : x;
            other = closed ? zero : other;
          }
          plain += other;
          products += other * x;
        }
        store<N>(sums + at, load<N>(sums + at) + plain);
        store<N>(sums + width + at, load<N>(sums + width + at) + products);
        at += N;
      });
    }
  }
}

}  // namespace
}  // namespace sparse::cpu
