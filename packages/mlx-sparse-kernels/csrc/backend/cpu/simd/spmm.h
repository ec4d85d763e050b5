// Sparse times dense, other than one real column.
#pragma once

#include "backend/cpu/simd/piece_values.h"
#include "backend/cpu/simd/row_groups.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// How a piece's rows are walked.
enum class Walk { plain, prefetching, by_groups };

// Computes V vectors of N reals in every row, from `column` on. The last vector starts at `last`.
template <class T, int N, int V, Walk How>
void spmm_columns(const SpmmPiece& piece, const Real<T>* values, int64_t column, int64_t last) {
  using Vector = Vec<Real<T>, N>;
  constexpr int P = kParts<T>;
  // A narrow row alone would wait on one chain of additions, so it keeps several.
  constexpr int kChains = V * P <= 2 ? 2 : 1;
  // It also brings fewer cache lines, so more rows are asked for ahead.
  constexpr int kAhead = V * P <= 2 ? 2 * kPrefetchDistance : kPrefetchDistance;

  const RealRows<T> x(piece.x);
  // Locals, as the stores below could alias the piece.
  const Compressed pattern = piece.pattern;
  void* const out = piece.out;
  const bool out_is_real = piece.out_is_real;
  const int32_t begin = pattern.indptr[0], count = pattern.indptr[pattern.rows] - begin;
  const int32_t* indices = pattern.indices + begin;
  const int64_t width = int64_t{piece.width} * P;
  const auto start_of = [&](int v) { return v == V - 1 ? last : column + v * N; };

  int32_t row = 0;
  int64_t p = 0;
  // G rows with the same columns share each row of x that is loaded.
  const auto next_rows = [&]<int G>(Count<G>) __attribute__((always_inline)) {
    const int64_t end = pattern.indptr[row + 1] - begin, length = end - p;
    Vector sums[G][kChains][P][V] = {};
    const auto add = [&](int chain, int64_t entry) __attribute__((always_inline)) {
      if constexpr (How == Walk::prefetching) {
        prefetch_row(x[indices[lesser<int64_t>(entry + kAhead, count - 1)]] + column, V * N);
      }
      const Part<T>* source = x[indices[entry]];
      UNROLLED
      for (int v = 0; v < V; ++v) {
        Vector term = load<N>(source + start_of(v));
        if constexpr (G > 1) keep_in_register(term);
        UNROLLED
        for (int i = 0; i < G * P; ++i) {
          sums[i / P][chain][i % P][v] += values[(entry + i / P * length) * P + i % P] * term;
        }
      }
    };
    for (; p + kChains <= end; p += kChains) {
      UNROLLED
      for (int chain = 0; chain < kChains; ++chain) add(chain, p + chain);
    }
    if (kChains > 1 && p < end) add(0, p++);
    p += (G - 1) * length;

    UNROLLED
    for (int g = 0; g < G; ++g, ++row) {
      UNROLLED
      for (int v = 0; v < V; ++v) {
        UNROLLED
        for (int part = 0; part < P * (kChains - 1); ++part) {
          sums[g][0][part][v] += sums[g][kChains - 1][part][v];
        }
        Vector sum = sums[g][0][0][v];
        if constexpr (kIsComplex<T>) sum += times_i<N>(sums[g][0][1][v]);
        store_sums<N, T>(out, out_is_real, row * width + start_of(v), sum);
      }
    }
  };
  while (row < pattern.rows) {
    if constexpr (How == Walk::by_groups) {
      with_count<kMostSameRows>(group_size(pattern, row, RowReuse::same), next_rows);
    } else {
      next_rows(Count<1>{});
    }
  }
}

// Covers the columns in passes of at most Most vectors of N reals.
template <class T, int N, int Most, Walk How>
void spmm_passes(const SpmmPiece& piece, const Real<T>* values) {
  const int64_t width = int64_t{piece.width} * kParts<T>, vectors = ceil_div(width, N);
  const int64_t per_pass = ceil_div(vectors, ceil_div(vectors, Most));
  for (int64_t first = 0; first < vectors; first += per_pass) {
    with_count<Most>(lesser(per_pass, vectors - first), [&]<int V>(Count<V>) {
      const int64_t last = lesser((first + V - 1) * N, width - N);
      spmm_columns<T, N, V, How>(piece, values, lesser(first * N, last), last);
    });
  }
}

template <class T>
void spmm(const SpmmPiece& piece) {
  if (kIsComplex<T> && piece.values == nullptr && piece.width <= INT32_MAX / 2) {
    // Multiplying by 1 + 0i would be slower, and would turn an infinite part into NaN.
    SpmmPiece reals = piece;
    reals.width *= 2;
    reals.x.stride *= 2;
    return spmm<float>(reals);
  }
  alignas(kCacheLine) Real<T> buffer[kMaxPiece * kParts<T>];
  const Real<T>* values = piece_values<T>(piece, buffer);
  with_lanes<kLanes<T>, 2>(int64_t{piece.width} * kParts<T>, [&]<int N>(Count<N>) {
    constexpr int kMost = N == kLanes<T> ? 8 / kParts<T> : (N == kParts<T> ? 1 : 2);
    if constexpr (N == kLanes<T>) {
      if (piece.prefetch) return spmm_passes<T, N, kMost, Walk::prefetching>(piece, values);
      if constexpr (std::is_floating_point_v<T>) {
        if (count_reuse(piece.pattern, RowReuse::same) > piece.pattern.rows / 4) {
          return spmm_passes < T, N, kRegisters<32 ? 3 : 4, Walk::by_groups>(piece, values);
        }
      }
    }
    spmm_passes<T, N, kMost, Walk::plain>(piece, values);
  });
}

template <class T>
void scatter(
    const int32_t* targets, const int32_t* sources, int32_t count, const void* untyped_values,
    Rows untyped_x, int32_t width, void* out) {
  constexpr int P = kParts<T>;
  const RealRows<T> x(untyped_x);
  const auto* values = static_cast<const Part<T>*>(untyped_values);
  const auto run = [&](auto columns) {
    for (int32_t p = 0; p < count; ++p) {
      Real<T>* target = static_cast<Real<T>*>(out) + int64_t{targets[p]} * columns * P;
      for (int64_t j = 0; j < int64_t{columns} * P; j += P) {
        Vec<Real<T>, P> term = load<P>(x[sources[p]] + j);
        if (values != nullptr) {
          if constexpr (kIsComplex<T>) {
            term = values[2 * p] * term + values[2 * p + 1] * times_i<2>(term);
          } else {
            term *= load<1>(values + p);
          }
        }
        store<P>(target + j, load<P>(target + j) + term);
      }
    }
  };
  width == 1 ? run(Count<1>{}) : run(width);
}

template <class T>
void sum_partials(const void* partials, int64_t count, int64_t stride, int64_t size, void* out) {
  with_lanes<kLanes<T>>(size, [&]<int N>(Count<N>) {
    for (int64_t i = 0; i < size; i += N) {
      const int64_t at = lesser(i, size - N);
      Vec<Real<T>, N> total{};
      for (int64_t part = 0; part < count;) {
        Vec<Real<T>, N> sum{};
        for (const int64_t end = lesser(count, part + kSegmentTerms); part < end; ++part) {
          sum += load<N>(static_cast<const Real<T>*>(partials) + part * stride + at);
        }
        total += sum;
      }
      store<N>(static_cast<Part<T>*>(out) + at, total);
    }
  });
}

}  // namespace
}  // namespace sparse::cpu
