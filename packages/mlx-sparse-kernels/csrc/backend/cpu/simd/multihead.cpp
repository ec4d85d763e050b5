// Products and the softmax for several heads. Compiled once for each instruction set.
#include "backend/cpu/runtime/multihead_kernels.h"
#include "backend/cpu/simd/exponential.h"

namespace sparse::cpu {
namespace {

ALWAYS_INLINE int64_t stored_at(const Compressed& pattern, int64_t entry) {
  return pattern.order ? pattern.order[entry] : entry;
}

// A row of x is cut into vectors of N channels, none of which spans two heads. This computes V of
// them in every row, from number `first` on. Those past the last repeat it.
template <class S, int N, int V>
void weighted_sums(
    const Compressed pattern, const S* weights, RealRows<S> x, Heads heads, int64_t first, S* out) {
  const int64_t per_head = ceil_div(heads.channels, N), width = heads.count * heads.channels;
  int64_t head[V], start[V];
  for (int v = 0; v < V; ++v) {
    const int64_t vector = lesser(first + v, heads.count * per_head - 1);
    head[v] = vector / per_head;
    start[v] = head[v] * heads.channels + lesser(vector % per_head * N, heads.channels - N);
  }
  const int64_t last_entry = pattern.indptr[pattern.rows] - 1;
  for (int32_t row = 0; row < pattern.rows; ++row, out += width) {
    Vec<S, N> totals[V] = {};
    for (int64_t p = pattern.indptr[row]; p < pattern.indptr[row + 1];) {
      Vec<S, N> sums[V] = {};
      for (const int64_t end = lesser<int64_t>(pattern.indptr[row + 1], p + kSegmentTerms); p < end;
           ++p) {
        const int64_t ahead = lesser(p + 2 * kPrefetchDistance, last_entry);
        prefetch_row(x[pattern.indices[ahead]] + start[0], V * N);
        __builtin_prefetch(weights + stored_at(pattern, ahead) * heads.count + head[0]);
        const S *weight = weights + stored_at(pattern, p) * heads.count,
                *source = x[pattern.indices[p]];
        UNROLLED
        for (int v = 0; v < V; ++v) sums[v] += weight[head[v]] * load<N>(source + start[v]);
      }
      UNROLLED
      for (int v = 0; v < V; ++v) totals[v] += sums[v];
    }
    UNROLLED
    for (int v = 0; v < V; ++v) store<N>(out + start[v], totals[v]);
  }
}

template <class S>
void multihead_spmm(
    const Compressed& pattern, const void* weights, Rows x, Heads heads, void* out) {
  with_lanes<kLanes<S>>(heads.channels, [&]<int N>(Count<N>) {
    const int64_t vectors = heads.count * ceil_div(heads.channels, N);
    for (int64_t first = 0; first < vectors; first += 8) {
      const int64_t left = vectors - first;
      (left > 4   ? weighted_sums<S, N, 8>
       : left > 2 ? weighted_sums<S, N, 4>
                  : weighted_sums<S, N, 2>)(pattern, static_cast<const S*>(weights), RealRows<S>(x),
                                            heads, first, static_cast<S*>(out));
    }
  });
}

// The sums of a vector's worth of runs of N numbers.
template <int N, class S>
ALWAYS_INLINE Full<S> sum_runs(const S* from) {
  if constexpr (N == 1) {
    return load<kLanes<S>>(from);
  } else {
    const auto a = sum_runs<N / 2>(from), b = sum_runs<N / 2>(from + N / 2 * kLanes<S>);
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(a, b, (2 * I)...) +
             __builtin_shufflevector(a, b, (2 * I + 1)...);
    }(std::make_integer_sequence<int, kLanes<S>>{});
  }
}

// Each dot product is first left as N partial sums, since many of those fold faster together.
template <class S, int N, bool OneVector>
void head_dots(
    const int32_t* rows, const int32_t* columns, int32_t count, RealRows<S> a, RealRows<S> b,
    const Heads heads, S* out) {
  constexpr int kPending = 64, L = kLanes<S>;
  alignas(kCacheLine) S partials[kPending * N] = {}, totals[kPending];
  int pending = 0;
  const auto flush = [&]() __attribute__((always_inline)) {
    for (int i = 0; i < kPending; i += L) store<L>(totals + i, sum_runs<N>(partials + i * N));
    copy_reals(totals, pending, out);
    out += pending, pending = 0;
  };

  // The last vector steps back, and leaves out the channels that the one before covers.
  const int64_t channels = OneVector ? N : heads.channels, last = channels - N;
  Vec<S, N> lane{};
  if constexpr (N > 1) {
    for (int i = 0; i < N; ++i) lane[i] = i;
  }
  const auto fresh = lane >= static_cast<S>(round_up(channels, N) - channels);
  for (int32_t p = 0; p < count; ++p) {
    prefetch_row(b[columns[lesser(p + kPrefetchDistance, count - 1)]], heads.count * channels);
    const S *left = a[rows[p]], *right = b[columns[p]];
    for (int64_t h = 0; h < heads.count; ++h, left += channels, right += channels) {
      Vec<S, N> sum = load<N>(left + last) * load<N>(right + last);
      if constexpr (!OneVector) sum = fresh ? sum : Vec<S, N>{};
      for (int64_t c = 0; c < last; c += N) sum += load<N>(left + c) * load<N>(right + c);
      store<N>(partials + pending * N, sum);
      if (++pending == kPending) flush();
    }
  }
  flush();
}

template <class S>
void multihead_sddmm(
    const int32_t* rows, const int32_t* columns, int32_t count, Rows a, Rows b, Heads heads,
    void* out) {
  with_lanes<kLanes<S>>(heads.channels, [&]<int N>(Count<N>) {
    (heads.channels == N ? head_dots<S, N, true>
                         : head_dots<S, N, false>)(rows, columns, count, RealRows<S>(a),
                                                   RealRows<S>(b), heads, static_cast<S*>(out));
  });
}

// Calls body(Count<N>, first head) on vectors that cover each head once.
template <int N, class Body>
ALWAYS_INLINE void for_head_vectors(int64_t first, int64_t heads, Body body) {
  for (; first + N <= heads; first += N) body(Count<N>{}, first);
  if constexpr (N > 1) for_head_vectors<N / 2>(first, heads, body);
}

template <class S, int N, class Term>
ALWAYS_INLINE Vec<S, N> sum_in_segments(int64_t p, int64_t end, Term term) {
  Vec<S, N> total{};
  while (p < end) {
    Vec<S, N> sum{};
    for (const int64_t stop = lesser(end, p + kSegmentTerms); p < stop; ++p) sum += term(p);
    total += sum;
  }
  return total;
}

template <class S, int N>
ALWAYS_INLINE Vec<S, N> exp_negative(Vec<S, N> x) {
  x *= static_cast<S>(1.4426950408889634);
  if constexpr (N == 1) {
    return exp2_negative<S>(splat(x))[0];
  } else {
    const Full<S> full = [&]<int... I>(std::integer_sequence<int, I...>) {
      return exp2_negative<S>(__builtin_shufflevector(x, x, (I % N)...));
    }(std::make_integer_sequence<int, kLanes<S>>{});
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(full, full, I...);
    }(std::make_integer_sequence<int, N>{});
  }
}

template <class S>
void softmax(
    const Compressed& rows, const void* all_scores, int64_t heads, bool safe, void* all_out) {
  const Compressed pattern = rows;
  for_head_vectors<kLanes<S>>(0, heads, [&]<int N>(Count<N>, int64_t first) {
    using Vector = Vec<S, N>;
    const S* const scores = static_cast<const S*>(all_scores) + first;
    S* const out = static_cast<S*>(all_out) + first;
    const auto at = [&](int64_t p) { return stored_at(pattern, p) * heads; };
    for (int32_t row = 0; row < pattern.rows; ++row) {
      const int64_t begin = pattern.indptr[row], end = pattern.indptr[row + 1];
      Vector peak = Vector{} + kLowest<S>;
      for (int64_t p = begin; p < end; ++p) peak = greater(load<N>(scores + at(p)), peak);
      const Vector total = sum_in_segments<S, N>(begin, end, [&](int64_t p) {
        const Vector weight = exp_negative<S, N>(load<N>(scores + at(p)) - peak);
        store<N>(out + at(p), weight);
        return weight;
      });
      // The total is below one only if every weight is zero.
      const Vector scale = 1 / greater(Vector{} + static_cast<S>(safe), total);
      for (int64_t p = begin; p < end; ++p) store<N>(out + at(p), load<N>(out + at(p)) * scale);
    }
  });
}

template <class S>
void softmax_derivative(
    const Compressed& rows, const void* all_y, const void* all_g, int64_t heads, void* all_out) {
  const Compressed pattern = rows;
  for_head_vectors<kLanes<S>>(0, heads, [&]<int N>(Count<N>, int64_t first) {
    const S *const y = static_cast<const S*>(all_y) + first, *const g =
                                                                 static_cast<const S*>(all_g) +
                                                                 first;
    S* const out = static_cast<S*>(all_out) + first;
    const auto at = [&](int64_t p) { return stored_at(pattern, p) * heads; };
    for (int32_t row = 0; row < pattern.rows; ++row) {
      const int64_t begin = pattern.indptr[row], end = pattern.indptr[row + 1];
      const auto mean = sum_in_segments<S, N>(
          begin, end, [&](int64_t p) { return load<N>(y + at(p)) * load<N>(g + at(p)); });
      for (int64_t p = begin; p < end; ++p)
        store<N>(out + at(p), load<N>(y + at(p)) * (load<N>(g + at(p)) - mean));
    }
  });
}

template <class S>
constexpr MultiheadKernels kTable{
    multihead_spmm<S>, multihead_sddmm<S>, softmax<S>, softmax_derivative<S>};

}  // namespace

template <>
const MultiheadKernels& compiled_kernels<MultiheadKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  return type == ValueType::float64 ? kTable<double> : kTable<float>;
}

}  // namespace sparse::cpu
