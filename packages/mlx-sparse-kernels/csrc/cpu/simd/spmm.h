// Sparse times dense.
#pragma once

#include "cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// The piece's values as contiguous reals, so that the loops below need one form. Gathering them in
// a loop of its own also lets the processor overlap the cache misses.
template <class T>
const Real<T>* piece_values(const SpmmPiece& piece, Real<T>* buffer) {
  const int32_t begin = piece.pattern.indptr[0];
  const int32_t count = piece.pattern.indptr[piece.pattern.rows] - begin;
  const auto* values = static_cast<const Part<T>*>(piece.values);
  constexpr int P = kParts<T>;
  if (values == nullptr) {
    for (int32_t i = 0; i < count * P; ++i) buffer[i] = i % P == 0;
  } else if (const int32_t* order = piece.pattern.order) {
    for (int32_t i = 0; i < count; ++i) {
      store<P>(buffer + i * P, load<P>(values + int64_t{order[begin + i]} * P));
    }
  } else if constexpr (kIsHalf<T>) {
    copy_reals(values + begin, count, buffer);
  } else {
    return values + int64_t{begin} * P;
  }
  return buffer;
}

// Computes V vectors of N reals in every row, from `column` on. The last vector starts at `last`.
template <class T, int N, int V, bool Prefetch>
void spmm_columns(const SpmmPiece& piece, const Real<T>* values, int64_t column, int64_t last) {
  using Vector = Vec<Real<T>, N>;
  constexpr int P = kParts<T>;
  // A narrow row alone would wait on one chain of additions, so it keeps several.
  constexpr int kChains = V * P <= 2 ? 2 : 1;

  const RealRows<T> x(piece.x);
  const int32_t* indptr = piece.pattern.indptr;
  const int32_t rows = piece.pattern.rows, begin = indptr[0], count = indptr[rows] - begin;
  const int32_t* indices = piece.pattern.indices + begin;
  const int64_t width = int64_t{piece.width} * P;
  const auto start_of = [&](int v) { return v == V - 1 ? last : column + v * N; };
  // Locals, as the stores below could alias the piece.
  void* const out = piece.out;
  const bool out_is_real = piece.out_is_real;

  int32_t p = 0;
  for (int32_t row = 0; row < rows; ++row) {
    Vector sums[kChains][P][V] = {};
    const auto add = [&](int chain, int32_t entry) __attribute__((always_inline)) {
      if constexpr (Prefetch) {
        prefetch_row(x[indices[lesser(entry + kPrefetchDistance, count - 1)]] + column, V * N);
      }
      const Part<T>* source = x[indices[entry]];
      UNROLLED
      for (int v = 0; v < V; ++v) {
        const Vector term = load<N>(source + start_of(v));
        UNROLLED
        for (int part = 0; part < P; ++part) {
          sums[chain][part][v] += values[entry * P + part] * term;
        }
      }
    };
    const int32_t end = indptr[row + 1] - begin;
    for (; p + kChains <= end; p += kChains) {
      UNROLLED
      for (int chain = 0; chain < kChains; ++chain) add(chain, p + chain);
    }
    if (kChains > 1 && p < end) add(0, p++);

    UNROLLED
    for (int v = 0; v < V; ++v) {
      UNROLLED
      for (int part = 0; part < P * (kChains - 1); ++part) {
        sums[0][part][v] += sums[kChains - 1][part][v];
      }
      Vector sum = sums[0][0][v];
      if constexpr (kIsComplex<T>) sum += times_i<N>(sums[0][1][v]);
      const int64_t at = row * width + start_of(v);
      if (kIsHalf<T> && out_is_real) {
        store<N>(static_cast<Real<T>*>(out) + at, sum);
      } else {
        store<N>(static_cast<Part<T>*>(out) + at, sum);
      }
    }
  }
}

// Adds up each row's terms, N at a time. The last vector is masked, so a short row takes no branch
// on its length; it may read up to N reals past the terms.
template <class T, int N>
void sum_terms(const SpmmPiece& piece, const Real<T>* terms) {
  using Vector = Vec<Real<T>, N>;
  using Index = std::conditional_t<sizeof(Real<T>) == 8, int64_t, int32_t>;
  Vec<Index, N> lane;
  for (int i = 0; i < N; ++i) lane[i] = i;
  const int32_t* indptr = piece.pattern.indptr;
  const int32_t rows = piece.pattern.rows, begin = indptr[0];
  void* const out = piece.out;
  const bool out_is_real = piece.out_is_real;
  for (int32_t row = 0; row < rows; ++row) {
    int64_t p = indptr[row] - begin;
    const int64_t end = indptr[row + 1] - begin;
    Vector sum{};
    for (; end - p > N; p += N) sum += load<N>(terms + p);
    sum = lane < static_cast<Index>(end - p) ? sum + load<N>(terms + p) : sum;
    if (kIsHalf<T> && out_is_real) {
      static_cast<Real<T>*>(out)[row] = fold<Real<T>, N>(sum);
    } else {
      store<1>(static_cast<T*>(out) + row, fold<Real<T>, N>(sum));
    }
  }
}

// One real column. All the terms are formed first, in a loop that ignores the rows, so that their
// loads overlap however short or uneven the rows are. `terms` may be where the values are.
template <class T>
void spmv(const SpmmPiece& piece, const Real<T>* values, Real<T>* terms) {
  constexpr int N = 16 / sizeof(Real<T>), kStep = 16;
  const int32_t rows = piece.pattern.rows, begin = piece.pattern.indptr[0];
  const int64_t count = piece.pattern.indptr[rows] - begin;
  const int32_t* indices = piece.pattern.indices + begin;
  const auto* x = static_cast<const T*>(piece.x.data);
  const auto form_terms = [&](auto stride, int64_t ahead) {
    const auto at = [&](uint32_t index) { return load<1>(x + int64_t{index} * stride); };
    int64_t p = 0;
    for (; p + kStep <= count; p += kStep) {
      // The next piece's entries arrive while this one's rows are summed.
      __builtin_prefetch(indices + p + ahead, 0, 2);
      __builtin_prefetch(values + p + ahead, 0, 2);
      UNROLLED
      for (int64_t q = p; q < p + kStep; q += N) {
        // Loads are the limit, so indices are read in pairs.
        uint64_t pairs[N / 2];
        std::memcpy(pairs, indices + q, sizeof(pairs));
        const auto gathered = [&]<int... I>(std::integer_sequence<int, I...>) {
          return Vec<Real<T>, N>{at(pairs[I / 2] >> I % 2 * 32)...};
        }(std::make_integer_sequence<int, N>{});
        store<N>(terms + q, load<N>(values + q) * gathered);
      }
    }
    for (; p < count; ++p) terms[p] = values[p] * at(indices[p]);
  };
  const int64_t ahead = piece.streamed ? count : 0;
  piece.x.stride == 1 ? form_terms(Count<1>{}, ahead) : form_terms(piece.x.stride, ahead);
  store<kLanes<T>>(terms + count, Vec<Real<T>, kLanes<T>>{});
  count <= 8 * int64_t{rows} ? sum_terms<T, lesser(8, kLanes<T>)>(piece, terms)
                             : sum_terms<T, kLanes<T>>(piece, terms);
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
  alignas(kCacheLine) Real<T> buffer[kMaxPiece * kParts<T> + kLanes<T>];
  const Real<T>* values = piece_values<T>(piece, buffer);
  if constexpr (!kIsComplex<T>) {
    if (piece.width == 1) return spmv<T>(piece, values, buffer);
  }
  const int64_t width = int64_t{piece.width} * kParts<T>;
  with_lanes<kLanes<T>, 2>(width, [&]<int N>(Count<N>) {
    constexpr int kMostVectors = N == kLanes<T> ? 8 / kParts<T> : (N == kParts<T> ? 1 : 2);
    const int64_t vectors = ceil_div(width, N);
    const int64_t per_pass = ceil_div(vectors, ceil_div(vectors, kMostVectors));
    for (int64_t first = 0; first < vectors; first += per_pass) {
      with_count<kMostVectors>(lesser(per_pass, vectors - first), [&]<int V>(Count<V>) {
        const int64_t last = lesser((first + V - 1) * N, width - N);
        const int64_t column = lesser(first * N, last);
        if constexpr (N == kLanes<T>) {
          if (piece.prefetch) return spmm_columns<T, N, V, true>(piece, values, column, last);
        }
        spmm_columns<T, N, V, false>(piece, values, column, last);
      });
    }
  });
}

template <class T>
void scatter(
    const int32_t* targets, const int32_t* sources, int32_t count, const void* untyped_values,
    Rows untyped_x, int32_t width, void* out) {
  constexpr int P = kParts<T>;
  const RealRows<T> x(untyped_x);
  const auto* values = static_cast<const Real<T>*>(untyped_values);
  const auto run = [&](auto columns) {
    for (int32_t p = 0; p < count; ++p) {
      Real<T>* target = static_cast<Real<T>*>(out) + int64_t{targets[p]} * columns * P;
      for (int64_t j = 0; j < int64_t{columns} * P; j += P) {
        Vec<Real<T>, P> term = load<P>(x[sources[p]] + j);
        if (values != nullptr) {
          if constexpr (kIsComplex<T>) {
            term = values[2 * p] * term + values[2 * p + 1] * times_i<2>(term);
          } else {
            term *= values[p];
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
      Vec<Real<T>, N> sum{};
      for (int64_t part = 0; part < count; ++part) {
        sum += load<N>(static_cast<const Real<T>*>(partials) + part * stride + at);
      }
      store<N>(static_cast<Part<T>*>(out) + at, sum);
    }
  });
}

}  // namespace
}  // namespace sparse::cpu
