// The "extended+i" formula of De Sterck, Falgout, Nolting and Yang (2008). In a fine point's
// equation, each strong neighbour that is no source is replaced by an average of the point itself
// and of the sources that they share, weighted by that neighbour's own row. Any other neighbour is
// replaced by the point.
#include "backend/cpu/runtime/interpolation_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// A row's sources stay in registers, one in each lane. Any beyond these get no neighbour's share.
constexpr int W = kLanes<double>, kMostSpread = 24;
using Doubles = Vec<double, W>;

template <class V>
ALWAYS_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

ALWAYS_INLINE int32_t at_most(int32_t count, int32_t most) {
  return count < most ? count : most;
}

// Narrows a sorted run to at most `most` entries, which hold the column if the run does.
ALWAYS_INLINE void narrow(
    const int32_t* indices, int32_t column, int32_t most, int32_t& at, int32_t& size) {
  for (; size > most; size -= size / 2) at += size / 2 & -int32_t{indices[at + size / 2] <= column};
}

template <class T>
double search_element(const Compressed& a, const T* values, int32_t row, int32_t column) {
  int32_t at = a.indptr[row], size = a.indptr[row + 1] - at;
  narrow(a.indices, column, 1, at, size);
  return size > 0 && a.indices[at] == column ? values[at] : 0;
}

#if defined(__AVX512VL__)
// No branch here depends on the length of a short row, which the processor could not foresee.
using Points = __m256i;

// For a count that is not negative.
ALWAYS_INLINE uint32_t first_bits(int32_t count) {
  return (uint64_t{1} << at_most(count, 32)) - 1;
}

// Masked loads are slow on some processors, so they are left to the end of an array, where there is
// no `room` for a whole vector. The empty statement keeps the compiler from bringing them back.
ALWAYS_INLINE Points
load_points(const int32_t* from, int32_t count, int64_t room, int32_t filler = -1) {
  Points all =
      room >= W ? _mm256_loadu_epi32(from) : _mm256_maskz_loadu_epi32(first_bits(count), from);
  asm("" : "+v"(all));
  return _mm256_mask_mov_epi32(_mm256_set1_epi32(filler), first_bits(count), all);
}

ALWAYS_INLINE Doubles load_first(const double* from, int32_t count, int64_t room) {
  Doubles all = room >= W ? _mm512_loadu_pd(from) : _mm512_maskz_loadu_pd(first_bits(count), from);
  asm("" : "+v"(all));
  return _mm512_maskz_mov_pd(first_bits(count), all);
}

ALWAYS_INLINE Doubles load_first(const float* from, int32_t count, int64_t room) {
  __m256 all = room >= W ? _mm256_loadu_ps(from) : _mm256_maskz_loadu_ps(first_bits(count), from);
  asm("" : "+v"(all));
  return _mm512_maskz_cvtps_pd(first_bits(count), all);
}

ALWAYS_INLINE void store_first(double* to, int32_t count, Doubles lanes) {
  _mm512_mask_storeu_pd(to, first_bits(count), lanes);
}

ALWAYS_INLINE void store_first(float* to, int32_t count, Doubles lanes) {
  _mm256_mask_storeu_ps(to, first_bits(count), _mm512_maskz_cvtpd_ps(0xff, lanes));
}

template <class Join>
ALWAYS_INLINE double reduce(Doubles v, Join join) {
  const auto four =
      join(__builtin_shufflevector(v, v, 0, 1, 2, 3), __builtin_shufflevector(v, v, 4, 5, 6, 7));
  const auto two =
      join(__builtin_shufflevector(four, four, 0, 1), __builtin_shufflevector(four, four, 2, 3));
  return join(two, __builtin_shufflevector(two, two, 1, 0))[0];
}

ALWAYS_INLINE double total_of(Doubles v) {
  return reduce(v, [](auto a, auto b) { return a + b; });
}

// A binary search in every lane. Gives the lanes that are found, and where.
ALWAYS_INLINE __mmask8 search(Points sorted, Points wanted, Points& at) {
  at = _mm256_setzero_si256();
  UNROLLED
  for (int step = W / 2; step > 0; step /= 2) {
    const Points probe = _mm256_permutevar8x32_epi32(sorted, at | _mm256_set1_epi32(step - 1));
    at |= _mm256_cmpgt_epi32(wanted, probe) & _mm256_set1_epi32(step);
  }
  return _mm256_cmpeq_epi32_mask(_mm256_permutevar8x32_epi32(sorted, at), wanted);
}

// The row's elements in these columns, and zero where it has none.
template <int N, class T>
ALWAYS_INLINE void elements_at(
    const Compressed& a, const T* values, int32_t row, const Points* columns, Doubles* found) {
  UNROLLED
  for (int i = 0; i < N; ++i) found[i] = Doubles{};
  for (int64_t p = a.indptr[row], end = a.indptr[row + 1]; p < end; p += W) {
    const Points sorted = load_points(a.indices + p, end - p, a.size - p, INT32_MAX);
    const Doubles lanes = load_first(values + p, end - p, a.size - p);
    UNROLLED
    for (int i = 0; i < N; ++i) {
      Points at;
      const __mmask8 hits = search(sorted, columns[i], at);
      found[i] =
          _mm512_mask_permutexvar_pd(found[i], hits, _mm512_maskz_cvtepu32_epi64(0xff, at), lanes);
    }
  }
}

// The same for a row of a few entries, but not none, with less delay than a search. The last is
// read repeatedly.
template <int N, class T>
ALWAYS_INLINE void few_elements_at(
    const Compressed& a, const T* values, int32_t row, const Points* columns, Doubles* found) {
  constexpr int kFew = 6;
  const int32_t first = a.indptr[row], last = a.indptr[row + 1] - 1;
  if (N > 1 || last - first >= kFew) return elements_at<N>(a, values, row, columns, found);
  const auto take = [&](int32_t p) {
    const __mmask8 hit = _mm256_cmpeq_epi32_mask(*columns, _mm256_set1_epi32(a.indices[p]));
    *found = _mm512_mask_mov_pd(*found, hit, _mm512_set1_pd(values[p]));
  };
  *found = Doubles{};
  UNROLLED
  for (int i = 0; i < kFew; ++i) take(first + at_most(i, last - first));
}

template <class T>
ALWAYS_INLINE double element_at(const Compressed& a, const T* values, int32_t row, int32_t column) {
  int32_t at = a.indptr[row], size = a.indptr[row + 1] - at;
  narrow(a.indices, column, 32, at, size);
  if (a.size - at < 32) return search_element(a, values, row, column);
  const auto hits_from = [&](int first) -> uint32_t {
    const __m512i columns = _mm512_loadu_si512(a.indices + at + first);
    return uint32_t{_mm512_cmpeq_epi32_mask(_mm512_set1_epi32(column), columns)} << first;
  };
  const uint32_t hits = (hits_from(0) | hits_from(16)) & first_bits(size);
  return hits ? values[at + __builtin_ctz(hits)] : 0;
}

template <class T>
ALWAYS_INLINE RowStrength strength_of(const Compressed& a, const T* values, int32_t row) {
  Doubles sum{}, lowest{}, highest{}, total{};
  for (int64_t p = a.indptr[row], end = a.indptr[row + 1]; p < end; p += W) {
    const Doubles all = load_first(values + p, end - p, a.size - p);
    const Doubles others = _mm512_maskz_mov_pd(
        _mm256_cmpneq_epi32_mask(
            load_points(a.indices + p, end - p, a.size - p), _mm256_set1_epi32(row)),
        all);
    sum += all, total += larger(others, -others);
    lowest = larger(lowest, -others), highest = larger(highest, others);
  }
  const auto join = [](auto one, auto other) { return larger(one, other); };
  return {
      total_of(sum), element_at(a, values, row, row), -reduce(lowest, join), reduce(highest, join),
      total_of(total)};
}

// A bit for each strong one of up to 64 entries. Those at `sources` may be left out.
template <class T>
ALWAYS_INLINE uint64_t strong_bits(
    const int32_t* columns, const T* values, int32_t count, int64_t room, int32_t row,
    const RowStrength& strength, Points sources) {
  const Points sorted = _mm256_min_epu32(sources, _mm256_set1_epi32(INT32_MAX));
  uint64_t bits = 0;
  for (int32_t p = 0; p < count; p += W) {
    const Points points = load_points(columns + p, count - p, room - p, row);
    Points at;
    const __mmask8 others =
        _mm256_cmpneq_epi32_mask(points, _mm256_set1_epi32(row)) & ~search(sorted, points, at);
    const Doubles pulls = -strength.sign * load_first(values + p, count - p, room - p);
    bits |=
        uint64_t{_mm512_mask_cmp_pd_mask(others, pulls, _mm512_set1_pd(strength.least), _CMP_GE_OQ)}
        << p;
  }
  return bits;
}
#else
// Doubles, because every instruction set can compare those.
using Points = Doubles;

template <class T>
ALWAYS_INLINE Doubles load_first(const T* from, int32_t count, int64_t, double filler = 0) {
  Doubles lanes{};
  UNROLLED
  for (int i = 0; i < W; ++i) lanes[i] = i < count ? from[i] : filler;
  return lanes;
}

ALWAYS_INLINE Points load_points(const int32_t* from, int32_t count, int64_t room) {
  return load_first(from, count, room, -1);
}

template <class T>
ALWAYS_INLINE void store_first(T* to, int32_t count, Doubles lanes) {
  UNROLLED
  for (int i = 0; i < W; ++i) {
    if (i < count) to[i] = lanes[i];
  }
}

ALWAYS_INLINE double total_of(Doubles v) {
  double total = v[0];
  UNROLLED
  for (int i = 1; i < W; ++i) total += v[i];
  return total;
}

template <int N, class T>
ALWAYS_INLINE void elements_at(
    const Compressed& a, const T* values, int32_t row, const Points* columns, Doubles* found) {
  UNROLLED
  for (int i = 0; i < N; ++i) found[i] = Doubles{};
  for (int32_t p = a.indptr[row]; p < a.indptr[row + 1]; ++p) {
    const Doubles column = 1.0 * a.indices[p] - Doubles{}, value = double{values[p]} - Doubles{};
    UNROLLED
    for (int i = 0; i < N; ++i) found[i] = columns[i] == column ? value : found[i];
  }
}

template <int N, class T>
ALWAYS_INLINE void few_elements_at(
    const Compressed& a, const T* values, int32_t row, const Points* columns, Doubles* found) {
  elements_at<N>(a, values, row, columns, found);
}

template <class T>
ALWAYS_INLINE double element_at(const Compressed& a, const T* values, int32_t row, int32_t column) {
  return search_element(a, values, row, column);
}

template <class T>
ALWAYS_INLINE RowStrength strength_of(const Compressed& a, const T* values, int32_t row) {
  return RowStrength::of(a, values, row);
}

template <class T>
ALWAYS_INLINE uint64_t strong_bits(
    const int32_t* columns, const T* values, int32_t count, int64_t, int32_t row,
    const RowStrength& strength, Points) {
  uint64_t bits = 0;
  for (int32_t p = count; p-- > 0;) {
    bits = 2 * bits + (strength.is_strong(values[p]) & (columns[p] != row));
  }
  return bits;
}
#endif

template <class T>
void direct_elements(const InterpolationPiece& piece) {
  constexpr int32_t kLongestScan = 8 * W;
  const Compressed a = piece.a, sources = piece.sources;
  const auto* const values = static_cast<const T*>(piece.values);
  T* const direct = static_cast<T*>(piece.direct);
  for (int32_t row = piece.begin; row < piece.end; ++row) {
    const int64_t first = sources.indptr[row], last = sources.indptr[row + 1];
    if (last - first == 1 && sources.indices[first] == row) continue;  // nothing reads it
    if (W < 8 || a.indptr[row + 1] - a.indptr[row] > kLongestScan) {
      for (int64_t s = first; s < last; ++s) {
        direct[s] = element_at(a, values, row, sources.indices[s]);
      }
      continue;
    }
    for (int64_t s = first; s < last; s += W) {
      const Points own = load_points(sources.indices + s, last - s, sources.size - s);
      Doubles found;
      elements_at<1>(a, values, row, &own, &found);
      store_first(direct + s, last - s, found);
    }
  }
}

template <class T>
struct RowInterpolation {
  const Compressed a, sources;
  const T *const values, *const direct;

  // Adds the strong neighbours' shares to the pulls of the row's sources.
  template <int N>
  ALWAYS_INLINE void spread_neighbors(
      int32_t row, const RowStrength& strength, const Points* own, Doubles* pulls) const {
    const double minus = -strength.sign;
    for (int64_t from = a.indptr[row], end = a.indptr[row + 1]; from < end; from += 64) {
      uint64_t bits = strong_bits(
          a.indices + from, values + from, at_most(end - from, 64), a.size - from, row, strength,
          own[0]);
      for (; bits != 0; bits &= bits - 1) {
        const int64_t p = from + __builtin_ctzll(bits);
        const int32_t neighbor = a.indices[p], begin = sources.indptr[neighbor];
        const int32_t count = sources.indptr[neighbor + 1] - begin;
        if (count == 0 || count > kLongestNeighbor || sources.indices[begin] == neighbor) continue;
        Doubles shared[N], total{};
        few_elements_at<N>(sources, direct, neighbor, own, shared);
        UNROLLED
        for (int i = 0; i < N; ++i) total += shared[i] = larger(minus * shared[i], Doubles{});
        const double back = minus * element_at(a, values, neighbor, row);
        const double whole = total_of(total) + 0.5 * (back + __builtin_fabs(back));
        const double share = whole > 0 ? minus * values[p] / whole : 0;
        UNROLLED
        for (int i = 0; i < N; ++i) pulls[i] += share * shared[i];
      }
    }
  }

  template <int N>
  ALWAYS_INLINE void interpolate(int32_t row, T* out) const {
    const int64_t first = sources.indptr[row];
    const int32_t count = sources.indptr[row + 1] - first;
    const auto rest = [&](int i) { return N == 1 ? count : larger(count - i * W, 0); };
    const RowStrength strength = strength_of(a, values, row);
    Points own[N];
    Doubles pulls[N], sums{}, magnitudes{};
    UNROLLED
    for (int i = 0; i < N; ++i) {
      const int64_t room = sources.size - first - i * W;
      own[i] = load_points(sources.indices + first + i * W, rest(i), room);
      pulls[i] = -strength.sign * load_first(direct + first + i * W, rest(i), room);
    }
    spread_neighbors<N>(row, strength, own, pulls);
    UNROLLED
    for (int i = 0; i < N; ++i) sums += pulls[i], magnitudes += larger(pulls[i], -pulls[i]);
    double sum = total_of(sums), magnitude = total_of(magnitudes);
    for (int32_t s = N * W; N * W == kMostSpread && s < count; ++s) {
      sum -= strength.sign * direct[first + s], magnitude += __builtin_fabs(direct[first + s]);
    }
    // The rest of the row falls on the point. Where that uses up the diagonal, these bounds keep
    // the weights from growing.
    const double diagonal = larger(sum + larger(strength.sign * strength.sum, 0.0), magnitude / 4);
    const double scale = diagonal > 0 ? 1 / diagonal : 0;
    UNROLLED
    for (int i = 0; i < N; ++i) store_first(out + first + i * W, rest(i), scale * pulls[i]);
    for (int32_t s = N * W; N * W == kMostSpread && s < count; ++s) {
      out[first + s] = -strength.sign * scale * direct[first + s];
    }
  }
};

template <class T>
void weights(const InterpolationPiece& piece) {
  const RowInterpolation<T> rows{
      piece.a, piece.sources, static_cast<const T*>(piece.values), static_cast<T*>(piece.direct)};
  T* const out = static_cast<T*>(piece.out);
  constexpr int kFew = (6 + W - 1) / W, kSeveral = (12 + W - 1) / W;
  for (int32_t row = piece.begin; row < piece.end; ++row) {
    const int32_t first = rows.sources.indptr[row], count = rows.sources.indptr[row + 1] - first;
    if (count == 1 && rows.sources.indices[first] == row) {
      out[first] = 1;
    } else if (count >= piece.fewest) {
      count <= kFew* W        ? rows.template interpolate<kFew>(row, out)
      : count <= kSeveral * W ? rows.template interpolate<kSeveral>(row, out)
                              : rows.template interpolate<kMostSpread / W>(row, out);
    }
  }
}

template <class T>
constexpr InterpolationKernels kTable{direct_elements<T>, weights<T>};

}  // namespace

template <>
const InterpolationKernels& compiled_kernels<InterpolationKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  return type == ValueType::float64 ? kTable<double> : kTable<float>;
}

}  // namespace sparse::cpu
