// Matrix products over gathered rows, one weight matrix for each tap.
//
// Complex channels are pairs of real ones. The weight w becomes the block [[re, im], [-im, re]],
// which takes the same four multiplications as complex arithmetic.
#pragma once

#include "backend/cpu/simd/spmm.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// A tile of sums, a row of the right operand and one scalar must fit in the registers.
constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
template <int V>
constexpr int kTileRows = V == kPanelVectors ? 6 : kMatmulPairs;

// sums(m)[j] += sum over i of left(m, i) * right[i * stride + j], for M rows and V vectors.
// Rows are added one after another, so two of them may have the same destination. Each step calls
// ahead(i), which may prefetch.
template <class R, int M, int V, class Left, class Sums, class Ahead>
ALWAYS_INLINE void multiply_tile(
    int64_t depth, Left left, const R* right, int64_t stride, Sums sums, Ahead ahead) {
  constexpr int N = kLanes<R>;
  Vec<R, N> tile[M][V] = {};
  for (int64_t i = 0; i < depth; ++i, right += stride) {
    ahead(i);
    Vec<R, N> row[V];
    UNROLLED
    for (int v = 0; v < V; ++v) row[v] = load<N>(right + v * N);
    UNROLLED
    for (int m = 0; m < M; ++m) {
      const R scalar = left(m, i);
      UNROLLED
      for (int v = 0; v < V; ++v) tile[m][v] += scalar * row[v];
    }
  }
  UNROLLED
  for (int m = 0; m < M; ++m) {
    R* to = sums(m);
    UNROLLED
    for (int v = 0; v < V; ++v) store<N>(to + v * N, load<N>(to + v * N) + tile[m][v]);
  }
}

// Calls body(Count<V>, column) for each panel of V vectors.
template <class R, class Body>
ALWAYS_INLINE void for_each_panel(int64_t padded_width, Body body) {
  for (int64_t column = 0, vectors; column < padded_width; column += vectors * kLanes<R>) {
    // The last two panels share their vectors evenly, as a narrow one is bound by its loads.
    const int64_t left = (padded_width - column) / kLanes<R>;
    vectors = left <= kPanelVectors ? left : lesser<int64_t>(kPanelVectors, (left + 1) / 2);
    with_count<kPanelVectors>(vectors, [&](auto V) { body(V, column); });
  }
}

// Kept out of line: the value types share them, and each gets all the registers.
template <class R, int M, int V>
__attribute__((noinline)) void matmul_tile(
    const R* const* sources, const R* panel, int64_t depth, const int32_t* targets, R* sums,
    int64_t stride, const R* later) {
  const R* rows[M];
  UNROLLED
  for (int m = 0; m < M; ++m) rows[m] = sources[m];
  multiply_tile<R, M, V>(
      depth, [&](int m, int64_t i) { return rows[m][i]; }, panel, V * kLanes<R>,
      [&](int m) { return sums + targets[m] * stride; },
      [&](int64_t i) { __builtin_prefetch(later + i * kLanes<R>, 0, 2); });
}

template <class R, int M, int V>
__attribute__((noinline)) void outer_tile(
    const R* left, int64_t left_stride, const R* right, int64_t pairs, R* sums, int64_t stride,
    const char* const* later, int64_t offset) {
  multiply_tile<R, M, V>(
      pairs, [&](int m, int64_t i) { return left[i * left_stride + m]; }, right,
      stride + kOuterSkew, [&](int m) { return sums + m * stride; },
      [&](int64_t i) { __builtin_prefetch(later[i] + offset, 0, 2); });
}

// sums += a * b, channel by channel: all that a depthwise pair takes.
template <class R, class A, class B>
ALWAYS_INLINE void add_products(R* sums, const A* a, const B* b, int64_t size) {
  const auto add = [&]<int N>(Count<N>, int64_t& at) {
    for (; at + N <= size; at += N) {
      store<N>(sums + at, load<N>(sums + at) + load<N>(a + at) * load<N>(b + at));
    }
  };
  int64_t at = 0;
  add(Count<kLanes<R>>{}, at);
  add(Count<1>{}, at);
}

template <class T>
void pack_weights(
    const void* untyped, int64_t in_stride, int64_t out_stride, const Channels& channels,
    void* panels) {
  using R = Real<T>;
  constexpr int P = kParts<T>;
  const auto* weights = static_cast<const Part<T>*>(untyped);
  for_each_panel<R>(channels.padded_out, [&](int vectors, int64_t column) {
    const int64_t width = vectors * kLanes<R>, used = lesser(width, channels.out - column);
    R* panel = static_cast<R*>(panels) + column * channels.in;
    if (used < width) std::memset(panel, 0, channels.in * width * sizeof(R));
    for (int64_t i = 0; i < channels.in; i += P) {
      for (int64_t j = 0; j < used; j += P) {
        const auto weight = load<P>(weights + i * in_stride + (column + j) * out_stride);
        store<P>(panel + i * width + j, weight);
        if constexpr (kIsComplex<T>) store<2>(panel + (i + 1) * width + j, times_i<2>(weight));
      }
    }
  });
}

template <class T>
void relation_matmul(
    const TapPairs& pairs, Rows untyped_x, const void* panels, const void* bias,
    const Channels& channels, int32_t rows, void* scratch, void* out) {
  using R = Real<T>;
  const RealRows<T> x(untyped_x);
  const int64_t stride = channels.padded_out;
  R* sums = static_cast<R*>(scratch);
  [[maybe_unused]] R* widened = sums + rows * stride;

  std::memset(sums, 0, (bias ? 1 : rows) * stride * sizeof(R));
  if (bias != nullptr) {
    copy_reals(static_cast<const Part<T>*>(bias), channels.out, sums);
    for (int32_t row = 1; row < rows; ++row) copy_reals(sums, stride, sums + row * stride);
  }

  const int32_t total = pairs.starts[pairs.taps];
  for (int32_t tap = 0; tap < pairs.taps; ++tap) {
    const int32_t end = pairs.starts[tap + 1];
    if (channels.depthwise) {
      const R* weights = static_cast<const R*>(panels) + tap * stride;
      for (int32_t p = pairs.starts[tap]; p < end; ++p) {
        add_products(sums + pairs.targets[p] * stride, x[pairs.sources[p]], weights, channels.out);
      }
      continue;
    }
    for_each_panel<R>(stride, [&]<int V>(Count<V>, int64_t column) {
      const R* panel = static_cast<const R*>(panels) + (tap * stride + column) * channels.in;
      // Wide weights do not stay in cache, so the first V tiles each fetch a part of the next
      // panel.
      const int64_t part = channels.in * kLanes<R>;
      const bool is_last = tap + 1 == pairs.taps && column + V * kLanes<R> == stride;
      for (int32_t p = pairs.starts[tap], count, tile = 0; p < end; p += count, ++tile) {
        const R* later = is_last || tile >= V ? panel : panel + (V + tile) * part;
        // Two middling tiles keep the multipliers busier than a full one and a sliver.
        const int32_t left = end - p;
        count = left <= kTileRows<V> ? left : lesser(kTileRows<V>, left / 2 + left % 2);
        const R* sources[kTileRows<V>];
        for (int m = 0; m < count; ++m) {
          if (column == 0 && total - p - m > kPrefetchDistance) {
            prefetch_row(x[pairs.sources[p + m + kPrefetchDistance]], channels.in);
          }
          if constexpr (kIsHalf<T>) {
            copy_reals(x[pairs.sources[p + m]], channels.in, widened + m * channels.in);
            sources[m] = widened + m * channels.in;
          } else {
            sources[m] = x[pairs.sources[p + m]];
          }
        }
        with_count<kTileRows<V>>(count, [&]<int M>(Count<M>) {
          matmul_tile<R, M, V>(
              sources, panel, channels.in, pairs.targets + p, sums + column, stride, later);
        });
      }
    });
  }

  for (int32_t row = 0; row < rows; ++row) {
    copy_reals(
        sums + row * stride, channels.out, static_cast<Part<T>*>(out) + row * channels.out_stride);
  }
}

template <class T>
void relation_outer(
    const int32_t* sources, const int32_t* targets, int32_t count, Rows untyped_a, Rows untyped_b,
    const Channels& channels, void* scratch, void* sums) {
  using R = Real<T>;
  const RealRows<T> a(untyped_a), b(untyped_b);
  const int64_t stride = channels.padded_out;
  if (channels.depthwise) {
    // Summed apart first, so that `sums` takes one term for all of them.
    R* const own = static_cast<R*>(std::memset(scratch, 0, stride * sizeof(R)));
    for (int32_t p = 0; p < count; ++p)
      add_products(own, a[sources[p]], b[targets[p]], channels.out);
    for (int64_t i = 0; i < stride; ++i) static_cast<R*>(sums)[i] += own[i];
    return;
  }
  R* right = static_cast<R*>(scratch);
  const int64_t right_stride = stride + kOuterSkew, left_stride = channels.in + kOuterSkew;
  R* left = right + kOuterPairs * right_stride;

  for (int32_t first = 0, pairs; first < count; first += pairs) {
    pairs = lesser(kOuterPairs, count - first);
    // While these pairs are multiplied, each tile fetches one line of each row of the next ones.
    const char *next_a[kOuterPairs], *next_b[kOuterPairs];
    const int64_t a_bytes = channels.in * sizeof(Part<T>), b_bytes = channels.out * sizeof(Part<T>);
    int64_t fetched = 0;
    for (int32_t p = 0; p < pairs; ++p) {
      const int32_t later = lesser(first + pairs + p, count - 1);
      next_a[p] = reinterpret_cast<const char*>(a[sources[later]]);
      next_b[p] = reinterpret_cast<const char*>(b[targets[later]]);
      if (const int32_t next = first + p + 4; next < count)
        prefetch_row(a[sources[next]], channels.in);
      copy_reals(a[sources[first + p]], channels.in, left + p * left_stride);
      store<kLanes<R>>(right + p * right_stride + stride - kLanes<R>, Vec<R, kLanes<R>>{});
      copy_reals(b[targets[first + p]], channels.out, right + p * right_stride);
    }
    for_each_panel<R>(stride, [&]<int V>(Count<V>, int64_t column) {
      for (int64_t i = 0; i < channels.in; i += kTileRows<V>) {
        const int64_t height = lesser<int64_t>(kTileRows<V>, channels.in - i);
        const bool of_a = fetched < a_bytes;
        const int64_t offset = of_a ? fetched : lesser(fetched - a_bytes, b_bytes - 1);
        fetched += kCacheLine;
        with_count<kTileRows<V>>(height, [&]<int M>(Count<M>) {
          outer_tile<R, M, V>(
              left + i, left_stride, right + column, pairs,
              static_cast<R*>(sums) + i * stride + column, stride, of_a ? next_a : next_b, offset);
        });
      }
    });
  }
}

template <class T>
void finish_outer(
    void* untyped, int64_t count, int64_t stride, const Channels& channels, void* out) {
  for (int64_t i = 0; i < channels.in / kParts<T>; ++i) {
    Real<T>* sums = static_cast<Real<T>*>(untyped) + i * kParts<T> * channels.padded_out;
    if constexpr (kIsComplex<T>) {
      // The first of two rows holds re(a) b and the second im(a) b.
      for (int64_t part = 0; part < count; ++part) {
        for (int64_t j = 0; j < channels.out; j += 2) {
          float* at = sums + part * stride + j;
          store<2>(at, load<2>(at) + times_i<2>(load<2>(at + channels.padded_out)));
        }
      }
    }
    sum_partials<T>(
        sums, count, stride, channels.out, static_cast<Part<T>*>(out) + i * channels.out_stride);
  }
}

}  // namespace
}  // namespace sparse::cpu
