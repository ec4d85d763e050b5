// Sparse times one real column.
#pragma once

#include "backend/cpu/simd/row_groups.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// The column that is read and the one that is written.
template <class T, class Stride>
struct Columns {
  const T* x;
  Stride stride;
  void* out;
  bool out_is_real;

  ALWAYS_INLINE Real<T> at(uint32_t index) const { return load<1>(x + int64_t{index} * stride); }

  // Gather instructions are slower than this on many processors. Loads are the limit, so the
  // indices are read in pairs.
  template <int N>
  ALWAYS_INLINE Vec<Real<T>, N> gather(const int32_t* indices) const {
    uint64_t pairs[N / 2];
    std::memcpy(pairs, indices, sizeof(pairs));
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return Vec<Real<T>, N>{at(pairs[I / 2] >> I % 2 * 32)...};
    }(std::make_integer_sequence<int, N>{});
  }

  template <int N = 1>
  ALWAYS_INLINE void put(int64_t row, Vec<Real<T>, N> sums) const {
    store_sums<N, T>(out, out_is_real, row, sums);
  }
};

template <class T>
constexpr int kNarrowLanes = 16 / sizeof(Real<T>);

// Wider vectors would mostly be empty on rows and groups of the usual lengths.
template <class T>
constexpr int kGroupLanes = lesser(2 * kNarrowLanes<T>, kLanes<T>);

// A vector of 0, 1, 2 and so on, whose comparisons select lanes of reals.
template <class T, int N>
ALWAYS_INLINE auto lane_numbers() {
  using Index = std::conditional_t<sizeof(Real<T>) == 8, int64_t, int32_t>;
  return []<int... I>(std::integer_sequence<int, I...>) {
    return Vec<Index, N>{I...};
  }(std::make_integer_sequence<int, N>{});
}

// Adds up each row's terms, N at a time. The last vector is masked, so a short row takes no branch
// on its length; it may read up to N reals past the terms.
template <int N, class T, class Stride>
void sum_terms(const Compressed pattern, const Real<T>* terms, const Columns<T, Stride> io) {
  const auto lane = lane_numbers<T, N>();
  const int32_t begin = pattern.indptr[0];
  for (int32_t row = 0; row < pattern.rows; ++row) {
    int64_t p = pattern.indptr[row] - begin;
    const int64_t end = pattern.indptr[row + 1] - begin;
    Vec<Real<T>, N> sum{};
    for (; end - p > N; p += N) sum += load<N>(terms + p);
    sum = lane < static_cast<int32_t>(end - p) ? sum + load<N>(terms + p) : sum;
    io.put(row, fold<Real<T>, N>(sum));
  }
}

// All the terms are formed first, in a loop that ignores the rows, so that their loads overlap
// however short or uneven the rows are. `terms` may be where the values are.
template <class T, class Stride>
void unrelated_rows(
    const SpmmPiece& piece, const Real<T>* values, Real<T>* terms, const Columns<T, Stride> io) {
  constexpr int N = kNarrowLanes<T>, kStep = 16;
  const int32_t rows = piece.pattern.rows, begin = piece.pattern.indptr[0];
  const int64_t count = piece.pattern.indptr[rows] - begin, ahead = piece.streamed ? count : 0;
  const int32_t* indices = piece.pattern.indices + begin;
  int64_t p = 0;
  for (; p + kStep <= count; p += kStep) {
    // The next piece's entries arrive while this one's rows are summed.
    __builtin_prefetch(indices + p + ahead, 0, 2);
    __builtin_prefetch(values + p + ahead, 0, 2);
    UNROLLED
    for (int64_t q = p; q < p + kStep; q += N) {
      store<N>(terms + q, load<N>(values + q) * io.template gather<N>(indices + q));
    }
  }
  for (; p < count; ++p) terms[p] = values[p] * io.at(indices[p]);
  store<kLanes<T>>(terms + count, Vec<Real<T>, kLanes<T>>{});
  count <= 8 * int64_t{rows} ? sum_terms<lesser(8, kLanes<T>)>(piece.pattern, terms, io)
                             : sum_terms<kLanes<T>>(piece.pattern, terms, io);
}

// G rows with the same columns, which share what is gathered.
template <int G, class T, class Stride>
ALWAYS_INLINE void same_rows(
    int32_t row, const int32_t* indices, const Real<T>* values, int64_t length,
    const Columns<T, Stride>& io) {
  constexpr int N = kGroupLanes<T>;
  if (length < N) {
    Real<T> sums[G] = {};
    for (int64_t p = 0; p < length; ++p) {
      UNROLLED
      for (int g = 0; g < G; ++g) sums[g] += values[g * length + p] * io.at(indices[p]);
    }
    for (int g = 0; g < G; ++g) io.put(row + g, sums[g]);
    return;
  }
  Vec<Real<T>, N> sums[G] = {};
  const int64_t last = length - N;
  int64_t p = 0;
  for (; p < last; p += N) {
    const auto gathered = io.template gather<N>(indices + p);
    UNROLLED
    for (int g = 0; g < G; ++g) sums[g] += load<N>(values + g * length + p) * gathered;
  }
  // The last vector steps back, and leaves out the entries that it meets again.
  const auto fresh = lane_numbers<T, N>() >= static_cast<int32_t>(p - last);
  const auto gathered = io.template gather<N>(indices + last);
  UNROLLED
  for (int g = 0; g < G; ++g) {
    const auto whole = sums[g] + load<N>(values + g * length + last) * gathered;
    io.put(row + g, fold<Real<T>, N>(fresh ? whole : sums[g]));
  }
}

// Reads B values from each of N rows, so that lane i of out[b] is from[i * stride + b]. Every
// shuffle stays within B lanes, where it is cheap.
template <int B, int N, class S>
ALWAYS_INLINE void load_transposed(const S* from, int64_t stride, Vec<S, N> (&out)[B]) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    UNROLLED
    for (int b = 0; b < B; ++b) {
      const auto first = load<B>(from + b * stride), second = load<B>(from + (b + N - B) * stride);
      out[b] = __builtin_shufflevector(first, second, I...);
    }
    UNROLLED
    for (int round = 1; round < B; round *= 2) {
      Vec<S, N> mixed[B];
      UNROLLED
      for (int b = 0; b < B / 2; ++b) {
        const auto one = out[b], other = out[b + B / 2];
        mixed[2 * b] = __builtin_shufflevector(one, other, (I / B * B + I % B / 2 + I % 2 * N)...);
        mixed[2 * b + 1] =
            __builtin_shufflevector(one, other, (I / B * B + (I % B + B) / 2 + I % 2 * N)...);
      }
      UNROLLED
      for (int b = 0; b < B; ++b) out[b] = mixed[b];
    }
  }(std::make_integer_sequence<int, N>{});
}

// At least kGroupLanes rows that each lie one column to the right of the last. Each lane takes a
// row, so x is read in vectors. The last block of rows, and of entries, steps back.
template <class T>
ALWAYS_INLINE void shifted_rows(
    int32_t row, int64_t rows, const int32_t* indices, const Real<T>* values, int64_t length,
    const Columns<T, Count<1>>& io) {
  constexpr int B = kNarrowLanes<T>, N = kGroupLanes<T>, kAhead = 2048 / sizeof(Real<T>);
  for (int64_t next = 0; next < rows; next += N) {
    const int64_t i = lesser(next, rows - N);
    const Real<T>* block = values + i * length;
    Vec<Real<T>, N> sum{};
    if (length < B) {
      for (int64_t p = 0; p < length; ++p) {
        Vec<Real<T>, N> down;
        UNROLLED
        for (int lane = 0; lane < N; ++lane) down[lane] = block[lane * length + p];
        sum += down * load<N>(io.x + i + indices[p]);
      }
    }
    for (int64_t p = 0; p < length && length >= B; p += B) {
      const int64_t from = lesser(p, length - B);
      for (int line = 0; line < N / B; ++line) {
        __builtin_prefetch(block + kAhead + (p * N + line * B * B));
      }
      Vec<Real<T>, N> down[B];
      load_transposed<B, N>(block + from, length, down);
      UNROLLED
      for (int b = 0; b < B; ++b) {
        if (from + b >= p) sum += down[b] * load<N>(io.x + i + indices[from + b]);
      }
    }
    io.template put<N>(row + i, sum);
  }
}

template <class T>
void related_rows(const Compressed pattern, const Real<T>* values, const Columns<T, Count<1>> io) {
  const int32_t begin = pattern.indptr[0];
  for (int32_t row = 0; row < pattern.rows;) {
    const int32_t first = pattern.indptr[row], length = pattern.indptr[row + 1] - first;
    const int32_t* indices = pattern.indices + first;
    if (const int32_t rows = group_size(pattern, row, RowReuse::shifted, INT32_MAX);
        rows >= kGroupLanes<T>) {
      shifted_rows(row, rows, indices, values + (first - begin), length, io);
      row += rows;
    } else {
      with_count<kMostSameRows>(group_size(pattern, row, RowReuse::same), [&]<int G>(Count<G>) {
        same_rows<G>(row, indices, values + (first - begin), length, io);
        row += G;
      });
    }
  }
}

// Whether `related_rows` has enough to share to make up for a branch on each row's length.
inline bool has_large_groups(const Compressed& pattern) {
  if (pattern.reuse == nullptr) return false;
  const bool long_rows = pattern.indptr[pattern.rows] - pattern.indptr[0] >= 8 * pattern.rows;
  return 8 * count_reuse(pattern, RowReuse::shifted) >= 7 * pattern.rows ||
         (long_rows && 4 * count_reuse(pattern, RowReuse::same) >= pattern.rows);
}

// Calls body(columns). Nearly every column is contiguous, which saves a multiplication.
template <class T, class Body>
ALWAYS_INLINE void with_columns(const SpmmPiece& piece, Body body) {
  const auto* x = static_cast<const T*>(piece.x.data);
  if (piece.x.stride == 1) return body(Columns<T, Count<1>>{x, {}, piece.out, piece.out_is_real});
  body(Columns<T, int64_t>{x, piece.x.stride, piece.out, piece.out_is_real});
}

template <class T>
void spmv(const SpmmPiece& piece, const Real<T>* values, Real<T>* terms) {
  with_columns<T>(piece, [&]<class Stride>(const Columns<T, Stride>& io) {
    if constexpr (std::is_same_v<Stride, Count<1>>) {
      if (has_large_groups(piece.pattern)) return related_rows(piece.pattern, values, io);
    }
    unrelated_rows(piece, values, terms, io);
  });
}

// Ones, and a single entry in each row, only move values. Returns false for any other piece.
template <class T>
bool try_selection(const SpmmPiece& piece) {
  const Compressed pattern = piece.pattern;
  const int32_t begin = pattern.indptr[0];
  if (piece.values != nullptr || pattern.indptr[pattern.rows] - begin != pattern.rows) return false;
  int32_t uneven = 0;
  for (int32_t row = 0; row < pattern.rows; ++row) uneven |= pattern.indptr[row] - begin - row;
  if (uneven) return false;
  with_columns<T>(piece, [&](const auto io) {
    for (int32_t row = 0; row < pattern.rows; ++row)
      io.put(row, io.at(pattern.indices[begin + row]));
  });
  return true;
}

}  // namespace
}  // namespace sparse::cpu
