// Compiled once for each instruction set, which INSTRUCTION_SET names.
#include "backend/cpu/runtime/column_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

// Several columns are taken in strips of at most this many reals, whose factors or sums lie side by
// side in an array. Short rows are joined, so that a strip fills whole vectors.
constexpr int64_t kStrip = 256, kJoinedRows = 16;

template <class T>
int64_t period_of(int64_t columns) {
  return columns * kParts<T> * (columns < kJoinedRows ? kJoinedRows : 1);
}

// Calls body(Count<lanes>, position) on whole vectors of `size` reals, and then on single values.
template <class T, class Body>
ALWAYS_INLINE void for_each_vector(int64_t size, Body body) {
  int64_t i = 0;
  for (; i + kLanes<T> <= size; i += kLanes<T>) body(Count<kLanes<T>>{}, i);
  for (; i < size; i += kParts<T>) body(Count<kParts<T>>{}, i);
}

template <class T, int N, class Factor>
ALWAYS_INLINE auto scaled(Factor real, [[maybe_unused]] Factor imaginary, Vec<Real<T>, N> values) {
  if constexpr (kIsComplex<T>) {
    return real * values + imaginary * times_i<N>(values);
  } else {
    return real * values;
  }
}

template <class T>
struct Factor {
  Factor() = default;
  Factor(const ColumnTerm& term, int64_t column) {
    const auto* parts = static_cast<const Real<T>*>(term.factors);
    real = parts ? parts[column * kParts<T>] : 1;
    imaginary = parts && kIsComplex<T> ? parts[column * kParts<T> + 1] : 0;
  }
  bool is_zero() const { return real == 0 && imaginary == 0; }

  Real<T> real, imaginary;
};

template <class T>
void combine_one_column(const ColumnTerm* terms, int count, int64_t size, Real<T>* out) {
  Factor<T> factors[ColumnKernels::kMostTerms];
  const Real<T>* values[ColumnKernels::kMostTerms];
  int used = 0;
  for (int t = 0; t < count; ++t) {
    factors[used] = {terms[t], 0};
    values[used] = static_cast<const Real<T>*>(terms[t].values);
    used += !factors[used].is_zero();
  }
  if (used == 0) return static_cast<void>(std::memset(out, 0, size * sizeof(*out)));
  with_count<ColumnKernels::kMostTerms>(used, [&]<int Terms>(Count<Terms>) {
    for_each_vector<T>(size, [=]<int N>(Count<N>, int64_t i) {
      auto sum = scaled<T, N>(factors[0].real, factors[0].imaginary, load<N>(values[0] + i));
      UNROLLED
      for (int t = 1; t < Terms; ++t) {
        sum += scaled<T, N>(factors[t].real, factors[t].imaginary, load<N>(values[t] + i));
      }
      store<N>(out + i, sum);
    });
  });
}

template <class T>
void combine(const ColumnTerm* terms, int count, int64_t rows, int64_t columns, void* to) {
  using R = Real<T>;
  R* const out = static_cast<R*>(to);
  const int64_t size = rows * columns * kParts<T>, period = period_of<T>(columns);
  if (columns == 1) return combine_one_column<T>(terms, count, size, out);
  for (int64_t first = 0; first < period; first += kStrip) {
    const int64_t width = lesser(kStrip, period - first);
    R real[ColumnKernels::kMostTerms][kStrip], imaginary[ColumnKernels::kMostTerms][kStrip];
    for (int t = 0; t < count; ++t) {
      int64_t column = first / kParts<T> % columns;
      for (int64_t i = 0; i < width; i += kParts<T>) {
        const Factor<T> factor(terms[t], column);
        real[t][i] = real[t][i + kParts<T> - 1] = factor.real;
        imaginary[t][i] = imaginary[t][i + kParts<T> - 1] = factor.imaginary;
        if (++column == columns) column = 0;
      }
    }
    for (int64_t start = first; start < size; start += period) {
      for_each_vector<T>(lesser(width, size - start), [&]<int N>(Count<N>, int64_t i) {
        using V = Vec<R, N>;
        V sum{};
        for (int t = 0; t < count; ++t) {
          const V a = load<N>(real[t] + i), b = kIsComplex<T> ? load<N>(imaginary[t] + i) : V{};
          const V values = load<N>(static_cast<const R*>(terms[t].values) + start + i);
          sum += scaled<T, N>(a, b, ((a == 0) & (b == 0)) ? V{} : values);
        }
        store<N>(out + start + i, sum);
      });
    }
  }
}

template <class T>
void multiply(const void* left, const void* right, int64_t size, void* to) {
  const auto *a = static_cast<const Real<T>*>(left), *b = static_cast<const Real<T>*>(right);
  auto* const out = static_cast<Real<T>*>(to);
  if constexpr (kIsComplex<T>) {
    for (int64_t i = 0; i < 2 * size; i += 2) {
      store<2>(out + i, scaled<T, 2>(a[i], a[i + 1], load<2>(b + i)));
    }
  } else {
    for_each_vector<T>(size, [=]<int N>(Count<N>, int64_t i) {
      store<N>(out + i, load<N>(a + i) * load<N>(b + i));
    });
  }
}

// Each column's sum over both reals of its values of term(Count<lanes>, position), in every
// kParts-th of `sums`.
template <class T, class Term>
ALWAYS_INLINE void sum_columns(int64_t rows, int64_t columns, double* sums, Term term) {
  using R = Real<T>;
  constexpr int L = kLanes<T>, kWays = 4;
  const int64_t size = rows * columns * kParts<T>, period = period_of<T>(columns);
  if (columns == 1) {
    Vec<R, L> ways[kWays] = {};
    int64_t done = 0;
    for (; done + kWays * L <= size; done += kWays * L) {
      UNROLLED
      for (int way = 0; way < kWays; ++way) ways[way] += term(Count<L>{}, done + way * L);
    }
    double rest = 0;
    for_each_vector<T>(size - done, [&]<int N>(Count<N> lanes, int64_t i) {
      rest += fold<R, N>(term(lanes, done + i));
    });
    *sums = rest + fold<R, L>((ways[0] + ways[1]) + (ways[2] + ways[3]));
    return;
  }
  for (int64_t column = 0; column < columns; ++column) sums[column * kParts<T>] = 0;
  for (int64_t first = 0; first < period; first += kStrip) {
    const int64_t width = lesser(kStrip, period - first);
    R strip[kStrip];
    std::memset(strip, 0, width * sizeof(R));
    for (int64_t start = first; start < size; start += period) {
      for_each_vector<T>(lesser(width, size - start), [&]<int N>(Count<N> lanes, int64_t i) {
        store<N>(strip + i, load<N>(strip + i) + term(lanes, start + i));
      });
    }
    int64_t column = first / kParts<T> % columns;
    for (int64_t i = 0; i < width; i += kParts<T>) {
      sums[column * kParts<T>] += fold<R, kParts<T>>(load<kParts<T>>(strip + i));
      if (++column == columns) column = 0;
    }
  }
}

template <class T>
void inner(const void* left, const void* right, int64_t rows, int64_t columns, double* sums) {
  const auto *a = static_cast<const Real<T>*>(left), *b = static_cast<const Real<T>*>(right);
  sum_columns<T>(rows, columns, sums, [=]<int N>(Count<N>, int64_t i) {
    return load<N>(a + i) * load<N>(b + i);
  });
  if constexpr (kIsComplex<T>) {
    sum_columns<T>(rows, columns, sums + 1, [=]<int N>(Count<N>, int64_t i) {
      return times_i<N>(load<N>(a + i)) * load<N>(b + i);
    });
  }
}

template <class T>
void abs_sum(const void* values, int64_t rows, int64_t columns, double* sums) {
  std::memset(sums, 0, columns * kParts<T> * sizeof(double));
  sum_columns<T>(rows, columns, sums, [=]<int N>(Count<N>, int64_t i) {
    const auto a = load<N>(static_cast<const Real<T>*>(values) + i);
    return a < 0 ? -a : a;
  });
}

template <class T>
constexpr ColumnKernels kColumnKernels{combine<T>, multiply<T>, inner<T>, abs_sum<T>};

}  // namespace

template <>
const ColumnKernels& compiled_kernels<ColumnKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType type) {
  if (type == ValueType::complex64) return kColumnKernels<Complex>;
  return type == ValueType::float64 ? kColumnKernels<double> : kColumnKernels<float>;
}

}  // namespace sparse::cpu
