// Sparse times one real column. Compiled once for each instruction set.
//
// With N lanes in a vector, term p of a row is added to sum p mod N, and the sums are then folded
// in halves. Every kernel here but `spmv_scan` keeps to that order.
#include "backend/cpu/runtime/spmv_kernels.h"
#include "backend/cpu/simd/piece_values.h"

namespace sparse::cpu {
namespace {

template <class S>
using Lanes = Vec<S, kLanes<S>>;

// Fused or not in every kernel alike, which the compiler's own choice need not be.
template <class S>
ALWAYS_INLINE Lanes<S> multiply_add(Lanes<S> a, Lanes<S> b, Lanes<S> c) {
#if defined(__AVX512F__)
  if constexpr (sizeof(S) == 4) return _mm512_fmadd_ps(a, b, c);
  if constexpr (sizeof(S) == 8) return _mm512_fmadd_pd(a, b, c);
#elif defined(__FMA__)
  if constexpr (sizeof(S) == 4) return _mm256_fmadd_ps(a, b, c);
  if constexpr (sizeof(S) == 8) return _mm256_fmadd_pd(a, b, c);
#elif defined(__aarch64__)
  if constexpr (sizeof(S) == 4) return vfmaq_f32(c, a, b);
  if constexpr (sizeof(S) == 8) return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

// Adds only the first `count` products, but reads whole vectors.
template <class S>
ALWAYS_INLINE Lanes<S> add_first(int32_t count, const S* a, const S* b, Lanes<S> sum) {
  constexpr int N = kLanes<S>;
  using Index = std::conditional_t<sizeof(S) == 8, int64_t, int32_t>;
  const auto lane = []<int... I>(std::integer_sequence<int, I...>) {
    return Vec<Index, N>{I...};
  }(std::make_integer_sequence<int, N>{});
  return lane < count ? multiply_add<S>(load<N>(a), load<N>(b), sum) : sum;
}

// Folds each of Count vectors to N / Count lanes, and puts those side by side.
template <class S, int Count = kLanes<S>>
ALWAYS_INLINE Lanes<S> fold_together(const Lanes<S>* vectors) {
  if constexpr (Count == 1) {
    return *vectors;
  } else {
    constexpr int kKept = kLanes<S> / Count;
    const auto a = fold_together<S, Count / 2>(vectors);
    const auto b = fold_together<S, Count / 2>(vectors + Count / 2);
    return [&]<int... I>(std::integer_sequence<int, I...>) {
      return __builtin_shufflevector(a, b, (I + I / kKept * kKept)...) +
             __builtin_shufflevector(a, b, (I + I / kKept * kKept + kKept)...);
    }(std::make_integer_sequence<int, kLanes<S>>{});
  }
}

template <class S>
struct RowTerms {
  const S *values, *x;
  int32_t length;
};

constexpr int kRowsAtOnce = 64;

// The dot products of up to kRowsAtOnce rows, which `terms_of` gives. It may read a vector past
// each.
template <class S, class TermsOf>
ALWAYS_INLINE void dot_rows(
    int count, bool mostly_long, TermsOf terms_of, S (&totals)[kRowsAtOnce]) {
  constexpr int N = kLanes<S>;
  Lanes<S> sums[kRowsAtOnce];
  const auto finish = [&](int i, int64_t p, Lanes<S> sum) __attribute__((always_inline)) {
    const auto [values, x, length] = terms_of(i);
    for (; length - p > N; p += N) sum = multiply_add<S>(load<N>(values + p), load<N>(x + p), sum);
    sums[i] = add_first<S>(length - p, values + p, x + p, sum);
  };
  if (mostly_long) {
    for (int i = 0; i < count; ++i) finish(i, 0, Lanes<S>{});
  } else {
    // So that a row that fits in a vector takes no branch on its length.
    int32_t longer[kRowsAtOnce];
    int longer_count = 0;
    for (int i = 0; i < count; ++i) {
      const auto [values, x, length] = terms_of(i);
      sums[i] = add_first<S>(length, values, x, Lanes<S>{});
      longer[longer_count] = i;
      longer_count += length > N;
    }
    for (int at = 0; at < longer_count; ++at) finish(longer[at], N, sums[longer[at]]);
  }
  for (int i = count; i % N != 0; ++i) sums[i] = Lanes<S>{};
  // Adding zero clears the sign of a zero, which depends on whether unused lanes were folded in.
  for (int i = 0; i < count; i += N) store<N>(totals + i, fold_together<S>(sums + i) + S{});
}

// Gather instructions are slower than this on many processors. Loads are the limit, so several
// indices are read at once. The loop ignores the rows, so its loads overlap however short they are.
template <class T, class Index, class Stride, class Ahead>
ALWAYS_INLINE void gather(
    const T* x, Stride stride, const Index* indices, int64_t count, Real<T>* to, Ahead ask_ahead) {
  constexpr int N = 16 / sizeof(Real<T>), kStep = 16, kPacked = 8 / sizeof(Index);
  using Unsigned = std::make_unsigned_t<Index>;
  const auto at = [&](Unsigned index) { return load<1>(x + int64_t{index} * stride); };
  int64_t p = 0;
  for (; p + kStep <= count; p += kStep) {
    ask_ahead(p);
    UNROLLED
    for (int q = 0; q < kStep; q += N) {
      const auto index = [&](int i) {
        uint64_t packed;
        std::memcpy(&packed, indices + p + i / kPacked * kPacked, 8);
        return packed >> i % kPacked * 8 * sizeof(Index);
      };
      [&]<int... I>(std::integer_sequence<int, I...>) {
        Vec<Real<T>, N> four{at(index(q + I))...};
        keep_in_register(four);
        store<N>(to + p + q, four);
      }(std::make_integer_sequence<int, N>{});
    }
  }
  for (; p < count; ++p) to[p] = at(indices[p]);
}

// Ones, and a single entry in each row, only move values.
inline bool is_selection(const SpmmPiece& piece) {
  const Compressed pattern = piece.pattern;
  const int32_t begin = pattern.indptr[0];
  if (piece.values != nullptr || pattern.indptr[pattern.rows] - begin != pattern.rows) return false;
  int32_t uneven = 0;
  for (int32_t row = 0; row < pattern.rows; ++row) uneven |= pattern.indptr[row] - begin - row;
  return !uneven;
}

template <class T>
void write_rows(const SpmmPiece& piece, int64_t row, const Real<T>* totals, int64_t count) {
  piece.out_is_real ? copy_reals(totals, count, static_cast<Real<T>*>(piece.out) + row)
                    : copy_reals(totals, count, static_cast<T*>(piece.out) + row);
}

template <class T>
void spmv_piece(const SpmmPiece& piece, NarrowIndices narrow) {
  using S = Real<T>;
  constexpr int N = kLanes<T>;
  const int32_t *const indptr = piece.pattern.indptr, rows = piece.pattern.rows, begin = indptr[0];
  const int32_t count = indptr[rows] - begin, *const indices = piece.pattern.indices + begin;
  const T* const x = static_cast<const T*>(piece.x.data);
  alignas(kCacheLine) S gathered[kMaxPiece + N], buffer[kMaxPiece + N];

  const bool selection = is_selection(piece);
  const S* values = selection ? buffer : piece_values<T>(piece, buffer);
  if (values != buffer && piece.pattern.size - indptr[rows] < N) {
    copy_reals(values, count, buffer);
    values = buffer;
  }
  // The values, and the next piece's indices, arrive while x is gathered.
  const auto gather_by = [&](const auto* by, const T* from, auto stride) {
    gather(from, stride, by, count, gathered, [&](int64_t p) {
      __builtin_prefetch(by + p + 256);
      for (int line = 0; line < 16; line += kCacheLine / sizeof(S))
        __builtin_prefetch(values + p + line);
    });
  };
  if (piece.x.stride == 0 && count > 0) {
    const S only = load<1>(x);
    for (int32_t p = 0; p < count; ++p) gathered[p] = only;
  } else if (piece.x.stride != 1) {
    gather_by(indices, x, piece.x.stride);
  } else if (narrow.offsets) {
    gather_by(narrow.offsets, x + narrow.base, Count<1>{});
  } else {
    gather_by(indices, x, Count<1>{});
  }
  if (selection) return write_rows<T>(piece, 0, gathered, rows);

  store<N>(gathered + count, Lanes<S>{});
  store<N>(buffer + count, Lanes<S>{});
  for (int32_t row = 0; row < rows; row += kRowsAtOnce) {
    const int taken = lesser(kRowsAtOnce, rows - row);
    const int32_t* const starts = indptr + row;
    const auto terms_of = [=, &gathered](int i) {
      const int32_t p = starts[i] - begin;
      return RowTerms<S>{values + p, gathered + p, starts[i + 1] - starts[i]};
    };
    alignas(kCacheLine) S totals[kRowsAtOnce];
    dot_rows<S>(taken, starts[taken] - starts[0] > 2 * N * taken, terms_of, totals);
    write_rows<T>(piece, row, totals, taken);
  }
}

#if defined(__AVX512F__)
// Takes 16 entries at a time whatever their rows, and sums each row by a segmented scan. With no
// branch on a row's length, all of the arithmetic hides behind the gathers.
void spmv_scan(const SpmmPiece& piece) {
  if (is_selection(piece)) return spmv_piece<float>(piece, {});
  constexpr int N = 16, kAhead = 256;
  const int32_t *const indptr = piece.pattern.indptr, rows = piece.pattern.rows, begin = indptr[0];
  const int32_t count = indptr[rows] - begin, *const indices = piece.pattern.indices + begin;
  const auto first_lanes = [](int32_t n) {
    return static_cast<__mmask16>((1u << lesser(n, N)) - 1);
  };
  alignas(kCacheLine) float buffer[kMaxPiece], totals[kMaxPiece + N];
  const float* const values = piece_values<float>(piece, buffer);

  // Byte p + 1 marks entry p as the last of its row.
  uint8_t is_last[kMaxPiece + N + 1];
  std::memset(is_last, 0, count + N + 1);
  for (int32_t row = 1; row <= rows; ++row) is_last[indptr[row] - begin] = 0xff;

  float* next = totals;
  __m512 carry{};
  for (int32_t p = 0; p < count; p += N) {
    __builtin_prefetch(indices + p + kAhead);
    __builtin_prefetch(values + p + kAhead);
    const __mmask16 used = first_lanes(count - p);
    const __m512i columns = _mm512_maskz_loadu_epi32(used, indices + p);
    __m512 sums = _mm512_maskz_loadu_ps(used, values + p) *
                  _mm512_mask_i32gather_ps(__m512{}, used, columns, piece.x.data, 4);
    const unsigned ends = _mm_movemask_epi8(_mm_loadu_epi8(is_last + p + 1));
    // The lanes whose row reaches that far back.
    unsigned reaching = ~(ends << 1) & 0xfffe;
    const auto add_earlier = [&]<int Distance>(Count<Distance>) {
      const __m512i bits = _mm512_castps_si512(sums);
      const __m512i earlier = _mm512_maskz_alignr_epi32(0xffff, bits, bits, N - Distance);
      sums = _mm512_mask_add_ps(sums, reaching, sums, _mm512_castsi512_ps(earlier));
      reaching &= reaching << Distance;
    };
    add_earlier(Count<1>{}), add_earlier(Count<2>{}), add_earlier(Count<4>{}),
        add_earlier(Count<8>{});
    sums = _mm512_mask_add_ps(sums, ends ^ (ends - 1), sums, carry);
    carry = _mm512_maskz_permutexvar_ps((ends >> (N - 1)) - 1, _mm512_set1_epi32(N - 1), sums);
    _mm512_storeu_ps(next, _mm512_maskz_compress_ps(ends, sums));
    next += __builtin_popcount(ends);
  }

  // An empty row has no total.
  next = totals;
  for (int32_t row = 0; row < rows; row += N) {
    const __mmask16 used = first_lanes(rows - row);
    const __mmask16 filled = _mm512_cmpneq_epi32_mask(
        _mm512_maskz_loadu_epi32(used, indptr + row),
        _mm512_maskz_loadu_epi32(used, indptr + row + 1));
    const __m512 sums = _mm512_maskz_expandloadu_ps(filled, next) + 0.0f;
    _mm512_mask_storeu_ps(static_cast<float*>(piece.out) + row, used, sums);
    next += __builtin_popcount(filled);
  }
}
#else
constexpr auto spmv_scan = nullptr;
#endif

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

// Calls body(Count<0>) to body(Count<N - 1>). An array that only those index stays in registers.
template <int N, class Body>
ALWAYS_INLINE void repeat(Body body) {
  [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    (body(Count<I>{}), ...);
  }(std::make_integer_sequence<int, N>{});
}

// The sum of sums[At], sums[At + Step] and so on, in the order of a fold in halves.
template <int At, int Step, class Vector, int Sums>
ALWAYS_INLINE Vector fold_array(const Vector (&sums)[Sums]) {
  if constexpr (Step == Sums) {
    return sums[At];
  } else {
    return fold_array<At, 2 * Step>(sums) + fold_array<At + Step, 2 * Step>(sums);
  }
}

// Each lane takes a row, so x is read in vectors. No row is longer than Sums, unless that is N. The
// last block of rows steps back.
template <class S, int Sums, int B>
void stencil_rows(
    const StencilRun run, const int32_t* columns, const S* values, const S* x, S* out) {
  constexpr int N = kLanes<S>, kAhead = 2048 / sizeof(S);
  const int64_t length = run.length;
  for (int64_t next = 0; next < run.rows; next += N) {
    const int64_t i = lesser<int64_t>(next, run.rows - N);
    const S* const block = values + run.first + i * length;
    Lanes<S> sums[Sums];
    repeat<Sums>([&](auto k) __attribute__((always_inline)) { sums[k] = Lanes<S>{}; });
    int64_t first = 0;
    do {
      repeat<Sums / B>([&](auto part) __attribute__((always_inline)) {
        const int64_t p = first + part * B;
        if (p >= length) return;
        UNROLLED
        for (int at = 0; at < B * N; at += kCacheLine / sizeof(S))
          __builtin_prefetch(block + kAhead + p * N + at);
        Lanes<S> down[B];
        load_transposed<B, N>(block + p, length, down);
        repeat<B>([&](auto b) __attribute__((always_inline)) {
          Lanes<S>& sum = sums[part * B + b];
          if (p + b < length) sum = multiply_add<S>(down[b], load<N>(x + i + columns[p + b]), sum);
        });
      });
    } while (Sums == N && (first += N) < length);
    store<N>(out + run.row + i, fold_array<0, 1>(sums) + S{});
  }
}

template <class S>
void spmv_planned(
    const PlanLists& lists, const void* all_values, const void* all_x, void* all_out) {
  constexpr int N = kLanes<S>, B = kVectorBytes == 16 ? N : N / 2, kCopied = lesser(N, kRunWidth);
  const S *const values = static_cast<const S*>(all_values), *const x =
                                                                 static_cast<const S*>(all_x);
  S* const out = static_cast<S*>(all_out);
  auto [steps, step_count, stencils, columns, runs, rows] = lists;
  alignas(kCacheLine) S gathered[kMaxPiece + kMostLanes];
  for (int64_t s = 0; s < step_count; ++s) {
    const PlanStep step = steps[s];
    for (const StencilRun* end = stencils + step.stencils; stencils < end; ++stencils) {
      stencils->length <= B ? stencil_rows<S, B, B>(*stencils, columns, values, x, out)
                            : stencil_rows<S, N, B>(*stencils, columns, values, x, out);
      columns += stencils->length;
    }
    for (const ColumnRun* end = runs + step.runs; runs < end; ++runs) {
      const ColumnRun run = *runs;
      UNROLLED
      for (int i = 0; i < kRunWidth; i += kCopied)
        store<kCopied>(gathered + run.target + i, load<kCopied>(x + run.column + i));
    }
    gather(x, Count<1>{}, columns, step.singles, gathered, [](int64_t) {});
    columns += step.singles;
    for (int32_t done = 0; done < step.rows; done += kRowsAtOnce) {
      const int taken = lesser(kRowsAtOnce, step.rows - done);
      const GatheredRow* const these = rows;
      const auto terms_of = [=, &gathered](int i) {
        return RowTerms<S>{values + these[i].first, gathered + these[i].source, these[i].length};
      };
      alignas(kCacheLine) S totals[kRowsAtOnce];
      dot_rows<S>(taken, these[taken / 2].length > N, terms_of, totals);
      for (int i = 0; i < taken; ++i) out[these[i].row] = totals[i];
      rows += taken;
    }
  }
}

// In the order of ValueType.
constexpr SpmvKernels kTables[] = {
    {spmv_piece<float>, spmv_planned<float>, spmv_scan},
    {spmv_piece<Half>},
    {spmv_piece<BFloat>},
    {spmv_piece<double>, spmv_planned<double>}};

}  // namespace

template <>
const SpmvKernels& compiled_kernels<SpmvKernels, InstructionSet::INSTRUCTION_SET>(ValueType type) {
  return kTables[static_cast<int>(type)];
}

}  // namespace sparse::cpu
