#include "direct/circuit/lu.h"

#include <array>
#include <utility>

#include "direct/circuit/pivoting.h"

namespace sparse::direct {
namespace {

// Up to this many multiply-adds for each entry of the factors, dense fronts are slower. Each member
// of a batch adds about one, as it shares the cost of choosing pivots, up to a limit.
constexpr int64_t kIntensityAlone = 8, kIntensityInLanes = 40;

// Whether the pattern is worth ordering to find out. That of a large mesh is not: it has few short
// columns and no narrow band.
bool may_stay_sparse(const Columns& a) {
  constexpr int32_t kSmall = 1000, kShortColumn = 4, kNarrowBand = 16;
  int32_t short_columns = 0, band = 0;
  for (int32_t j = 0; j < a.size(); ++j) {
    const int32_t begin = a.starts[j], end = a.starts[j + 1];
    short_columns += end - begin <= kShortColumn;
    if (begin < end) band = std::max(band, a.rows[end - 1] - a.rows[begin]);
  }
  return a.size() <= kSmall || short_columns >= a.size() / 8 || band <= 2 * kNarrowBand;
}

template <class T>
class CircuitFactors : public Factors<T> {
 public:
  explicit CircuitFactors(Eliminated<T> factors) : f_(std::move(factors)) {}

  void solve(T* x, int count, bool transposed) const override {
    constexpr int kTogether = 4;
    const int64_t n = f_.layout.size();
    for (; count >= kTogether; count -= kTogether, x += kTogether * n) {
      substitute<kTogether>(x, transposed);
    }
    for (; count > 0; --count, x += n) substitute<1>(x, transposed);
  }

  Pivots<T> pivots() const override {
    Pivots<T> result{f_.pivots, f_.layout.rows, f_.layout.columns};
    for (size_t k = 0; k < f_.scales.size(); ++k) result.values[k] /= f_.scales[k];
    return result;
  }
  int64_t entries() const override { return f_.pivots.size() + f_.terms.size(); }
  double growth(const std::vector<double>&) const override { return f_.growth; }

 private:
  template <int Count>
  void substitute(T* vectors, bool transposed) const {
    const Layout& layout = f_.layout;
    const int64_t n = layout.size();
    std::vector<std::array<T, Count>> x(n);
    const auto subtract = [&](int32_t p, int32_t to, int32_t from) {
      const T term = f_.terms[p];
      const std::array<T, Count> known = x[from];
      for (int j = 0; j < Count; ++j) x[to][j] -= term * known[j];
    };
    const auto each = [n](auto body) {
      for (int32_t k = 0; k < n; ++k) {
        for (int j = 0; j < Count; ++j) body(k, j);
      }
    };
    const int32_t *const rows = layout.term_rows.data(), *const columns =
                                                             layout.term_columns.data();
    if (transposed) {
      each([&](int32_t k, int j) { x[k][j] = vectors[j * n + layout.columns[k]] / f_.pivots[k]; });
      for (int32_t p = layout.terms() - 1; p >= 0; --p) subtract(p, columns[p], rows[p]);
      each([&](int32_t k, int j) { vectors[j * n + layout.rows[k]] = x[k][j] * f_.scales[k]; });
    } else {
      each([&](int32_t k, int j) { x[k][j] = vectors[j * n + layout.rows[k]] * f_.scales[k]; });
      for (int32_t p = 0; p < layout.terms(); ++p) subtract(p, rows[p], columns[p]);
      each([&](int32_t k, int j) { vectors[j * n + layout.columns[k]] = x[k][j] / f_.pivots[k]; });
    }
  }

  Eliminated<T> f_;
};

}  // namespace

const BlockOrder* CircuitLu::order() const {
  std::lock_guard lock(mutex_);
  try {
    if (!ordered_) order_ = block_order(a_);
  } catch (const Failure&) {
    // The general LU reports that the matrix is singular.
  }
  ordered_ = true;
  return order_ ? &*order_ : nullptr;
}

bool CircuitLu::suits_pattern() const {
  const BlockOrder* found = may_stay_sparse(a_) ? order() : nullptr;
  return found && found->work <= kIntensityAlone * found->entries;
}

bool CircuitLu::suits_batch(int64_t count) const {
  const BlockOrder* found = order();
  return found &&
         found->work <= std::min(kIntensityAlone + count, kIntensityInLanes) * found->entries;
}

template <class T>
FactorsPtr<T> CircuitLu::numeric(const T* values, PivotReuse<T>&) const {
  if (!order()) throw Failure{Status::singular};
  return std::make_unique<CircuitFactors<T>>(eliminate_with_pivoting(a_, *order(), values));
}

template FactorsPtr<double> CircuitLu::numeric(const double*, PivotReuse<double>&) const;
template FactorsPtr<Complex> CircuitLu::numeric(const Complex*, PivotReuse<Complex>&) const;

SymbolicPtr analyze_circuit_lu(const Problem& problem) {
  return std::make_unique<CircuitLu>(problem.a);
}

}  // namespace sparse::direct
