// Activations, softmax and layer normalization. Compiled once for each instruction set.
#include "backend/cpu/runtime/row_kernels.h"
#include "backend/cpu/simd/exponential.h"

#define INLINED __attribute__((always_inline))

namespace sparse::cpu {
namespace {

// One vector's place in a row. The last may be partial; its other lanes read as zero.
template <class R, bool Whole>
struct Lanes {
  static constexpr int N = kLanes<R>;
  static constexpr bool kWhole = Whole;

  template <class T>
  ALWAYS_INLINE Full<R> read(const T* row) const {
    if constexpr (Whole) return load<N>(row + at);
#if defined(__AVX512F__)
    const __m512i bytes = _mm512_maskz_loadu_epi8(~0ull >> (64 - count * sizeof(T)), row + at);
    return load<N>(reinterpret_cast<const T*>(&bytes));
#else
    Full<R> values{};
    for (int i = 0; i < N - 1; ++i) values[i] = i < count ? load<1>(row + at + i) : 0;
    return values;
#endif
  }

  // For a first pass. So much arithmetic follows each load that the processor looks little ahead.
  template <class T>
  ALWAYS_INLINE Full<R> stream(const T* row) const {
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(row + at) + 2048));
    return read(row);
  }

  template <class T>
  ALWAYS_INLINE void write(T* row, Full<R> values) const {
    if constexpr (Whole) return store<N>(row + at, values);
#if defined(__AVX512F__)
    __m512i bytes{};
    store<N>(reinterpret_cast<T*>(&bytes), values);
    _mm512_mask_storeu_epi8(row + at, ~0ull >> (64 - count * sizeof(T)), bytes);
#else
    for (int i = 0; i < N - 1 && i < count; ++i) store<1>(row + at + i, values[i]);
#endif
  }

  ALWAYS_INLINE Full<R> or_else(Full<R> values, R beyond) const {
    if constexpr (Whole) return values;
    Full<R> index;
    for (int i = 0; i < N; ++i) index[i] = i;
    return index < static_cast<R>(count) ? values : splat(beyond);
  }

  int64_t at;
  int count;
};

template <class R, class Body>
ALWAYS_INLINE void for_lanes(int64_t begin, int64_t end, Body body) {
  constexpr int N = kLanes<R>;
  for (; begin + N <= end; begin += N) body(Lanes<R, true>{begin, N});
  if (begin < end) body(Lanes<R, false>{begin, static_cast<int>(end - begin)});
}

// The sum of term(lanes) over a row.
template <class R, class Term>
ALWAYS_INLINE R row_sum(int64_t width, Term term) {
  Full<R> total{};
  for (int64_t begin = 0; begin < width; begin += kSegmentTerms) {
    // Two sums take turns, so that neither waits for its last addition.
    Full<R> next{}, last{};
    for_lanes<R>(begin, lesser(width, begin + kSegmentTerms), [&](auto lanes) INLINED {
      const Full<R> sum = next + lanes.or_else(term(lanes), 0);
      next = last;
      last = sum;
    });
    total += next + last;
  }
  return fold<R, kLanes<R>>(total);
}

// Calls body(x, cotangent, out) for each row.
template <class T, class Body>
ALWAYS_INLINE void for_rows(const RowRun& run, Body body) {
  const RealRows<T> x(run.x), g(run.cotangent);
  T* out = static_cast<T*>(run.out);
  for (int64_t row = 0, rows = run.rows, width = run.width; row < rows; ++row, out += width) {
    body(x[row], g[row], out);
  }
}

template <class R>
constexpr R kLog2OfE = 1.4426950408889634;

template <class R>
struct Curve {
  Full<R> value, slope;
};

// For t >= 0, the sigmoid and its slope at -t.
template <class R>
ALWAYS_INLINE Curve<R> sigmoid_tail(Full<R> t) {
  const Full<R> e = exp2_negative<R>(t * -kLog2OfE<R>), upper = R{1} / (R{1} + e);
  return {e * upper, e * upper * upper};
}

// The same for the normal distribution function. In float32, its tail over the bell curve is a
// minimax fit with a relative error of 1.3e-7.
template <class R>
ALWAYS_INLINE Curve<R> normal_tail(Full<R> t) {
  const Full<R> bell = exp2_negative<R>(t * t * (-kLog2OfE<R> / 2));
  Full<R> value;
  if constexpr (std::is_same_v<R, float>) {
    const Full<R> w = 1.0f / (t * 0.3f + 1.0f);
    auto p = w * 0.0359330767f - 0.158281308f;
    p = p * w + 0.208215201f;
    p = p * w - 0.0554012015f;
    p = p * w + 0.129472779f;
    p = p * w + 0.0996365058f;
    p = p * w + 0.120798501f;
    p = p * w + 0.119626381f;
    value = p * w * bell;
  } else {
    for (int i = 0; i < kLanes<R>; ++i) value[i] = __builtin_erfc(t[i] * 0.7071067811865476) / 2;
  }
  return {value, bell * R(0.3989422804014327)};
}

enum Kind { kSigmoid, kSilu, kGelu, kGeluTanh, kGeluFast };

// All but the first are x p(x), where p(x) = 1 - p(-x). That is max(x, 0) - |x| p(-|x|).
template <Kind Which, class R>
ALWAYS_INLINE Curve<R> curve(Full<R> x) {
  // The tail is zero beyond the bound, where an overflow or an infinity would make NaN.
  Full<R> bound = splat<R>(1e4), zero{};
  // GCC compares and blends with a constant, where it would otherwise use one instruction.
  keep_in_register(bound);
  keep_in_register(zero);
  using Words = Vec<std::conditional_t<sizeof(R) == 4, uint32_t, uint64_t>, kLanes<R>>;
  const auto size = bits_as<Full<R>>(bits_as<Words>(x) & ~Words{} >> 1);
  const Full<R> t = bound < size ? bound : size;
  Curve<R> tail;
  if constexpr (Which == kGelu) {
    tail = normal_tail<R>(t);
  } else if constexpr (Which == kGeluTanh) {
    constexpr R a = 1.5957691216057308, b = 1.5957691216057308 * 0.044715;
    tail = sigmoid_tail<R>(t * (t * t * b + a));
    tail.slope *= t * t * (3 * b) + a;
  } else {
    constexpr R a = Which == kGeluFast ? 1.702 : 1;
    tail = sigmoid_tail<R>(t * a);
    tail.slope *= a;
  }
  if constexpr (Which == kSigmoid) return {x > 0 ? R{1} - tail.value : tail.value, tail.slope};
  const Full<R> slope = tail.value - t * tail.slope;
  return {greater(zero, x) - t * tail.value, x > 0 ? R{1} - slope : slope};
}

template <Kind Which, class T>
void activation(const RowRun& run) {
  using R = Real<T>;
  const int64_t width = run.width;
  for_rows<T>(run, [&](const T* x, const T* g, T* out) INLINED {
    if (g) {
      for_lanes<R>(0, width, [&](auto lanes) INLINED {
        lanes.write(out, curve<Which, R>(lanes.stream(x)).slope * lanes.stream(g));
      });
    } else {
      for_lanes<R>(0, width, [&](auto lanes) INLINED {
        lanes.write(out, curve<Which, R>(lanes.stream(x)).value);
      });
    }
  });
}

template <int N, class R>
ALWAYS_INLINE R largest_lane(Vec<R, N> vector) {
  if constexpr (N == 2) {
    return greater(vector[0], vector[1]);
  } else {
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return largest_lane<N / 2, R>(greater<Vec<R, N / 2>>(
          __builtin_shufflevector(vector, vector, I...),
          __builtin_shufflevector(vector, vector, (I + N / 2)...)));
    }(std::make_integer_sequence<int, N / 2>{});
  }
}

// For the result y, dx = y (g - sum of g y).
template <class T>
void softmax(const RowRun& run) {
  using R = Real<T>;
  const int64_t width = run.width;
  if (run.cotangent.data) {
    return for_rows<T>(run, [&](const T* y, const T* g, T* out) INLINED {
      const R mean =
          row_sum<R>(width, [&](auto lanes) INLINED { return lanes.stream(y) * lanes.stream(g); });
      for_lanes<R>(0, width, [&](auto lanes) INLINED {
        lanes.write(out, lanes.read(y) * (lanes.read(g) - mean));
      });
    });
  }
  for_rows<T>(run, [&](const T* x, const T*, T* out) INLINED {
    Full<R> tops = splat(kLowest<R>);
    for_lanes<R>(0, width, [&](auto lanes) INLINED {
      tops = greater(lanes.or_else(lanes.stream(x), kLowest<R>), tops);
    });
    const R top = largest_lane<kLanes<R>, R>(tops);
    const auto weight = [&](auto lanes) INLINED {
      return exp2_negative<R>(lanes.or_else(lanes.read(x) - top, 0) * kLog2OfE<R>);
    };
    // Weights are computed again where storing them would round them, or take longer.
    const auto is_stored = [](auto lanes) { return !kIsHalf<T> && lanes.kWhole; };
    const R inverse = 1 / row_sum<R>(width, [&](auto lanes) INLINED {
                        const Full<R> found = weight(lanes);
                        if (is_stored(lanes)) lanes.write(out, found);
                        return found;
                      });
    for_lanes<R>(0, width, [&](auto lanes) INLINED {
      lanes.write(out, (is_stored(lanes) ? lanes.read(out) : weight(lanes)) * inverse);
    });
  });
}

// With u the standardized x and h = g weight, dx = (h - mean(h) - u mean(h u)) / deviation.
template <class T>
void layer_norm(const RowRun& run) {
  using R = Real<T>;
  const int64_t width = run.width;
  const R eps = run.eps, share = R{1} / width;
  const T *weight = static_cast<const T*>(run.weight), *bias = static_cast<const T*>(run.bias);
  R* const sums = static_cast<R*>(run.sums);
  for_rows<T>(run, [&](const T* x, const T* g, T* out) INLINED {
    // Taking off one of the values first keeps a mean that is large beside their spread exact.
    const R origin = load<1>(x);
    const R mean =
        share * row_sum<R>(width, [&](auto lanes) INLINED { return lanes.stream(x) - origin; });
    const auto centered = [&](auto lanes) INLINED { return lanes.read(x) - origin - mean; };
    const R variance = eps + share * row_sum<R>(width, [&](auto lanes) INLINED {
                               return centered(lanes) * centered(lanes);
                             });
    const R inverse = 1 / (sizeof(R) == 4 ? __builtin_sqrtf(variance) : __builtin_sqrt(variance));
    const auto weighted = [&](auto lanes, Full<R> values)
                              INLINED { return weight ? values * lanes.read(weight) : values; };
    if (!g) {
      return for_lanes<R>(0, width, [&](auto lanes) INLINED {
        const Full<R> y = weighted(lanes, centered(lanes) * inverse);
        lanes.write(out, bias ? y + lanes.read(bias) : y);
      });
    }
    const auto h = [&](auto lanes) INLINED { return weighted(lanes, lanes.read(g)); };
    const R offset = share * row_sum<R>(width, [&](auto lanes) INLINED {
                       return weighted(lanes, lanes.stream(g));
                     });
    const R slope = share * inverse * row_sum<R>(width, [&](auto lanes) INLINED {
                      return h(lanes) * centered(lanes);
                    });
    for_lanes<R>(0, width, [&](auto lanes) INLINED {
      const Full<R> u = centered(lanes) * inverse, cotangent = lanes.read(g);
      lanes.write(out, (h(lanes) - offset - u * slope) * inverse);
      if (!sums) return;
      lanes.write(sums, lanes.read(sums) + cotangent * u);
      lanes.write(sums + width, lanes.read(sums + width) + cotangent);
    });
  });
}

template <class T>
constexpr RowKernels kernels_of() {
  return {
      {activation<kSigmoid, T>, activation<kSilu, T>, activation<kGelu, T>,
       activation<kGeluTanh, T>, activation<kGeluFast, T>},
      softmax<T>,
      layer_norm<T>};
}

// In the order of ValueType.
constexpr RowKernels kTables[] = {
    kernels_of<float>(), kernels_of<Half>(), kernels_of<BFloat>(), kernels_of<double>()};

}  // namespace

template <>
const RowKernels& compiled_kernels<RowKernels, InstructionSet::INSTRUCTION_SET>(ValueType type) {
  return kTables[static_cast<int>(type)];
}

}  // namespace sparse::cpu
