#include "direct/analysis.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "direct/quality.h"

namespace sparse::solvers {
namespace {

// Up to this growth, factors are accurate without a trial.
constexpr double kHarmlessGrowth = 1e4;

// Backward errors: one that even single-precision results are refined from, and the most that
// refinement is relied on to repair.
constexpr double kErrorToRefine = 1e-13, kErrorAllowed = 1e-10;

// A pivot below these shares, of its row and column or of the largest entry, calls for a closer
// look.
constexpr double kSuspectShare = 1e-6, kSuspectShareOfLargest = 1e-9;

// Below this many operations for each entry of the factors, dense fronts cannot pay for themselves.
constexpr double kCircuitIntensity = 16;

// What rounding to single precision, and sums in another order, may leave of a Hermitian matrix.
constexpr double kAsymmetryAllowed = 1e-4;

// Corrects each solution by its residual while that helps. This repairs what threshold pivoting
// loses, and lets the factors of a nearby matrix solve for the true one. With `doubtful`
// factors, a solution that it cannot repair becomes NaN.
template <class T>
class Refined : public Factors<T> {
 public:
  Refined(FactorsPtr<T> factors, const Columns& a, const T* values, bool doubtful = false)
      : factors_(std::move(factors)),
        a_(a),
        values_(values, values + a.entries()),
        doubtful_(doubtful) {}

  void solve(T* x, int count, bool transposed) const override {
    const int64_t n = a_.size();
    const std::vector<T> b(x, x + n * count);
    factors_->solve(x, count, transposed);
    for (int i = 0; i < count; ++i) refine(x + i * n, b.data() + i * n, transposed);
  }

  Pivots<T> pivots() const override { return factors_->pivots(); }
  int64_t entries() const override { return factors_->entries(); }

 private:
  void refine(T* x, const T* b, bool transposed) const {
    const int32_t n = a_.size();
    std::vector<T> residual, best;
    std::vector<double> bound(n);
    for (double previous = INFINITY;;) {
      residual.assign(b, b + n);
      for (int32_t i = 0; i < n; ++i) bound[i] = magnitude(b[i]);
      each_term(a_, values_.data(), x, transposed, [&](int32_t i, T term) {
        residual[i] -= term;
        bound[i] += magnitude(term);
      });
      double error = 0;
      for (const T& entry : residual) error = std::max(error, magnitude(entry));
      if (error > previous) std::ranges::copy(best, x);
      const double size = std::ranges::max(bound);
      if (!(error < previous / 2 && error > 2 * kEpsilon * size)) {
        if (doubtful_ && !(error <= kErrorToRefine * size)) std::fill_n(x, n, T(NAN));
        return;
      }
      previous = error;
      best.assign(x, x + n);
      factors_->solve(residual.data(), 1, transposed);
      for (int32_t i = 0; i < n; ++i) x[i] += residual[i];
    }
  }

  FactorsPtr<T> factors_;
  const Columns& a_;
  std::vector<T> values_;
  bool doubtful_;
};

// The share of its row and column below which a pivot is only what rounding left of zero.
double negligible_share(int32_t size) {
  return 4 * kEpsilon * std::sqrt(size);
}

template <class T>
void require_regular(const Judge<T>& judge, const Factors<T>& factors, double largest) {
  const Pivots<T> pivots = factors.pivots();
  const double share = judge.smallest_share(pivots);
  const bool suspect =
      share < kSuspectShare ||
      std::ranges::any_of(
          pivots.values,
          [&](T pivot) { return magnitude(pivot) < kSuspectShareOfLargest * largest; });
  if (share <= negligible_share(pivots.values.size()) || (suspect && judge.is_singular(factors))) {
    throw Failure{Status::singular};
  }
}

// NaN if any value is not finite.
template <class T>
double largest_magnitude(const T* values, int32_t count) {
  // Separate maxima, so that no comparison waits for the one before.
  constexpr int kWays = 8;
  double largest[kWays] = {}, poison[kWays] = {};
  const auto take = [&](int way, const T& value) {
    largest[way] = std::max(largest[way], magnitude(value));
    poison[way] += 0 * magnitude(value);
  };
  int32_t p = 0;
  for (; p <= count - kWays; p += kWays) {
    for (int way = 0; way < kWays; ++way) take(way, values[p + way]);
  }
  for (; p < count; ++p) take(0, values[p]);
  double result = std::ranges::max(largest);
  for (double part : poison) result += part;
  return result;
}

bool is_odd(Indices order) {
  bool odd = false;
  for (int32_t k = 0; k < std::ssize(order); ++k) {
    for (; order[k] != k; odd = !odd) std::swap(order[k], order[order[k]]);
  }
  return odd;
}

}  // namespace

int32_t Columns::find(int32_t row, int32_t column) const {
  const auto end = rows.begin() + starts[column + 1];
  const auto found = std::lower_bound(rows.begin() + starts[column], end, row);
  return found != end && *found == row ? found - rows.begin() : -1;
}

Analysis::Analysis(const cpu::Compressed& by_column, int32_t top_rows, SuiteSparse libraries)
    : top_rows_(top_rows), libraries_(std::move(libraries)) {
  const int32_t n = by_column.rows, stored = by_column.indptr[n];
  order_.assign(by_column.order, by_column.order + stored);
  slots_.reserve(stored);
  a_.rows.reserve(stored);
  std::vector<bool> row_used(n);
  for (int32_t j = 0; j < n; ++j) {
    const int32_t begin = by_column.indptr[j], end = by_column.indptr[j + 1];
    for (int32_t q = begin; q < end; ++q) {
      const int32_t row = by_column.indices[q];
      if (q == begin || row != a_.rows.back()) a_.rows.push_back(row);
      slots_.push_back(a_.rows.size() - 1);
      row_used[row] = true;
    }
    a_.starts.push_back(a_.rows.size());
    has_empty_line_ |= begin == end;
  }
  has_empty_line_ |= std::find(row_used.begin(), row_used.end(), false) != row_used.end();
  if (a_.entries() == stored) slots_ = Indices();
}

const Symbolic& Analysis::symbolic(Backend backend) const {
  std::lock_guard lock(mutex_);
  SymbolicPtr& kept = symbolic_[static_cast<int>(backend)];
  if (kept) return *kept;
  kept = backend == Backend::klu              ? libraries_.klu(a_)
         : backend == Backend::cholmod        ? libraries_.cholmod(a_)
         : backend == Backend::umfpack        ? libraries_.umfpack(a_)
         : backend == Backend::eigen_lu       ? analyze_eigen_lu(a_)
         : backend == Backend::eigen_cholesky ? analyze_eigen_cholesky(a_)
         : backend == Backend::eigen_qr       ? analyze_eigen_qr(a_, top_rows_)
                                              : analyze_triangular(a_);
  ++analyses;
  return *kept;
}

const Symbolic& Analysis::strict_lu() const {
  std::lock_guard lock(mutex_);
  if (!strict_lu_) {
    strict_lu_ = analyze_strict_lu(a_);
    ++analyses;
  }
  return *strict_lu_;
}

const Indices& Analysis::mirrors() const {
  std::lock_guard lock(mutex_);
  if (mirrors_.empty()) {
    mirrors_.resize(a_.entries());
    for (int32_t j = 0; j < size(); ++j) {
      for (int32_t p = a_.starts[j]; p < a_.starts[j + 1]; ++p)
        mirrors_[p] = a_.find(j, a_.rows[p]);
    }
  }
  return mirrors_;
}

Backend Analysis::general_backend(Method method) const {
  if (method == Method::klu) return Backend::klu;
  if (method == Method::automatic && libraries_.klu &&
      symbolic(Backend::klu).intensity() < kCircuitIntensity) {
    return Backend::klu;
  }
  return libraries_.umfpack ? Backend::umfpack : Backend::eigen_lu;
}

// The largest |a_ij - conj(a_ji)| / sqrt(|a_ii a_jj|), or the first that is beyond the limit.
template <class T>
double Analysis::asymmetry(const T* values, double limit) const {
  const Indices& mirror = mirrors();
  const auto root = [&](int32_t j) {
    const int32_t p = a_.find(j, j);
    return p < 0 ? 0 : std::sqrt(magnitude(values[p]));
  };
  double worst = 0;
  for (int32_t j = 0; j < size() && worst <= limit; ++j) {
    for (int32_t p = a_.starts[j]; p < a_.starts[j + 1]; ++p) {
      const double gap =
          magnitude(values[p] - (mirror[p] < 0 ? T{} : conjugate(values[mirror[p]])));
      if (gap > 0) worst = std::max(worst, gap / root(j) / root(a_.rows[p]));
    }
  }
  return worst;
}

// Null, for the automatic method, if the matrix does not qualify.
template <class T>
FactorsPtr<T> Analysis::cholesky(
    Backend backend, Method method, const T* values, Leader<T>& leader, double largest) const {
  const bool optional = method == Method::automatic;
  const double limit = optional ? 0 : kAsymmetryAllowed, found = asymmetry(values, limit);
  if (found > limit) {
    if (optional) return nullptr;
    for (int32_t j = 0; j < size(); ++j) {
      const int32_t p = a_.find(j, j);
      if (p >= 0 && 2 * std::abs(std::imag(values[p])) > limit * magnitude(values[p])) {
        throw Failure{Status::complex_diagonal};
      }
    }
    throw Failure{Status::not_hermitian};
  }
  try {
    std::vector<double> diagonal(size());
    for (int32_t j = 0; j < size(); ++j) {
      const int32_t p = a_.find(j, j);
      if (p < 0 || (diagonal[j] = std::real(values[p])) <= 0) throw Failure{Status::not_positive};
    }
    std::vector<T> hermitian;
    if (found > 0) {
      const Indices& mirror = mirrors();
      for (int32_t p = 0; p < a_.entries(); ++p) {
        hermitian.push_back(mirror[p] < 0 ? T{} : (values[p] + conjugate(values[mirror[p]])) / 2.0);
      }
    }
    const T* factored = found > 0 ? hermitian.data() : values;
    FactorsPtr<T> factors = symbolic(backend).factor(factored, leader);
    const Pivots<T> pivots = factors->pivots();
    const double share = negligible_share(size());
    for (int32_t k = 0; k < size(); ++k) {
      if (!(std::real(pivots.values[k]) > share * diagonal[pivots.rows[k]])) {
        throw Failure{Status::not_positive};
      }
    }
    const auto suspect = [&](T pivot) { return std::real(pivot) < kSuspectShare * largest; };
    if (std::ranges::any_of(pivots.values, suspect) && Judge(a_, factored).is_singular(*factors)) {
      throw Failure{Status::singular};
    }
    if (found > 0) return std::make_unique<Refined<T>>(std::move(factors), a_, values);
    return factors;
  } catch (const Failure& failure) {
    if (failure.status == Status::singular) throw;
    if (optional) return nullptr;
    // Rounding picks the sign of a pivot that should be zero, and must not pick the error.
    if (lu_is_singular(values, largest)) throw Failure{Status::singular};
    throw;
  }
}

template <class T>
bool Analysis::lu_is_singular(const T* values, double largest) const {
  try {
    Backend backend = general_backend(Method::lu);
    Leader<T> alone;
    lu(backend, values, alone, largest, false);
    return false;
  } catch (const Failure& failure) {
    return failure.status == Status::singular;
  }
}

// The back ends accept small pivots to save fill, which can make the factors grow without bound.
// Such factors say nothing about the matrix, not even that it is singular.
template <class T>
FactorsPtr<T> Analysis::lu(
    Backend& backend, const T* values, Leader<T>& leader, double largest, bool refine) const {
  const Judge judge(a_, values);
  FactorsPtr<T> factors;
  double error = INFINITY;
  try {
    factors = symbolic(backend).factor(values, leader);
    const bool harmless = factors->growth(judge.column_sizes()) <= kHarmlessGrowth;
    error = harmless ? 0 : judge.backward_error(*factors);
    if (error <= kErrorAllowed) require_regular(judge, *factors, largest);
  } catch (const Failure&) {
    if (error <= kErrorAllowed && !leader.values) throw;
    error = INFINITY;
  }
  if (error > kErrorAllowed) {
    factors.reset();
    // Another member's pivots must not decide about this one.
    if (Leader<T> alone; leader.values) return lu(backend, values, alone, largest, refine);
    backend = Backend::eigen_lu;
    factors = strict_lu().factor(values, leader);
    error = judge.backward_error(*factors);
    if (error > kErrorAllowed) {
      factors = std::make_unique<Refined<T>>(std::move(factors), a_, values, true);
      if (judge.backward_error(*factors) > kErrorAllowed) throw Failure{Status::unstable};
    }
    require_regular(judge, *factors, largest);
    if (error > kErrorAllowed) return factors;
  }
  if (refine || error > kErrorToRefine) {
    factors = std::make_unique<Refined<T>>(std::move(factors), a_, values);
  }
  return factors;
}

template <class T>
Factored<T> Analysis::factor(
    Method method, const T* values, Leader<T>& leader, bool full_precision) const noexcept {
  Factored<T> result;
  auto& [status, backend, factors] = result;
  ++factorizations;
  try {
    const double largest = largest_magnitude(values, a_.entries());
    if (std::isnan(largest)) throw Failure{Status::not_finite};
    if (has_empty_line_) throw Failure{Status::singular};

    if (method == Method::triangular || method == Method::qr || size() == 0) {
      backend =
          method == Method::qr && top_rows_ < size() ? Backend::eigen_qr : Backend::triangular;
      factors = symbolic(backend).factor(values, leader);
    } else if (method == Method::automatic || method == Method::cholesky) {
      backend = libraries_.cholmod ? Backend::cholmod : Backend::eigen_cholesky;
      factors = cholesky(backend, method, values, leader, largest);
    }
    if (!factors) {
      backend = general_backend(method);
      factors = lu(backend, values, leader, largest, full_precision);
    }
    status = Status::ok;
  } catch (const Failure& failure) {
    status = failure.status;
  } catch (...) {
    factors.reset();
  }
  pivot_reuses += std::exchange(leader.reuses, 0);
  return result;
}

template <class T>
std::pair<double, T> log_determinant(const Factors<T>& factors) {
  const Pivots<T> pivots = factors.pivots();
  double logarithm = 0;
  T sign = is_odd(pivots.rows) == is_odd(pivots.columns) ? 1 : -1;
  for (const T& pivot : pivots.values) {
    logarithm += std::log(std::abs(pivot));
    sign *= pivot / std::abs(pivot);
  }
  return {logarithm, sign};
}

template Factored<double> Analysis::factor(
    Method, const double*, Leader<double>&, bool) const noexcept;
template Factored<Complex> Analysis::factor(
    Method, const Complex*, Leader<Complex>&, bool) const noexcept;
template std::pair<double, double> log_determinant(const Factors<double>&);
template std::pair<double, Complex> log_determinant(const Factors<Complex>&);

}  // namespace sparse::solvers
