#include "solvers/analysis.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace sparse::solvers {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// Below this many operations for each entry of the factors, dense fronts cannot pay for themselves.
constexpr double kCircuitIntensity = 16;

// What rounding to single precision, and sums in another order, may leave of a Hermitian matrix.
constexpr double kAsymmetryAllowed = 1e-4;

// Corrects each solution by its residual while that helps. This repairs what threshold pivoting
// loses, and lets the factors of a nearby matrix solve for the true one.
template <class T>
class Refined : public Factors<T> {
 public:
  Refined(FactorsPtr<T> factors, const Columns& a, const T* values)
      : factors_(std::move(factors)), a_(a), values_(values, values + a.entries()) {}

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
      for (int32_t j = 0; j < n; ++j) {
        for (int32_t p = a_.starts[j]; p < a_.starts[j + 1]; ++p) {
          const int32_t to = transposed ? j : a_.rows[p], from = transposed ? a_.rows[p] : j;
          const T term = values_[p] * x[from];
          residual[to] -= term;
          bound[to] += magnitude(term);
        }
      }
      double error = 0;
      for (const T& entry : residual) error = std::max(error, magnitude(entry));
      if (error > previous) std::ranges::copy(best, x);
      if (!(error < previous / 2 && error > 2 * kEpsilon * std::ranges::max(bound))) return;
      previous = error;
      best.assign(x, x + n);
      factors_->solve(residual.data(), 1, transposed);
      for (int32_t i = 0; i < n; ++i) x[i] += residual[i];
    }
  }

  FactorsPtr<T> factors_;
  const Columns& a_;
  std::vector<T> values_;
};

// The share of its row and column below which a pivot is only what rounding left of zero.
double negligible_share(int32_t size) {
  return 4 * kEpsilon * std::sqrt(size);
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
    Backend backend, Method method, const T* values, Leader<T>& leader) const {
  const bool optional = method == Method::automatic;
  const double limit = optional ? 0 : kAsymmetryAllowed, found = asymmetry(values, limit);
  if (found > limit) return optional ? nullptr : throw Failure{Status::not_hermitian};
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
    FactorsPtr<T> factors = symbolic(backend).factor(found > 0 ? hermitian.data() : values, leader);
    const Pivots<T> pivots = factors->pivots();
    const double share = negligible_share(size());
    for (int32_t k = 0; k < size(); ++k) {
      if (!(std::real(pivots.values[k]) > share * diagonal[pivots.rows[k]])) {
        throw Failure{Status::not_positive};
      }
    }
    if (found > 0) return std::make_unique<Refined<T>>(std::move(factors), a_, values);
    return factors;
  } catch (const Failure&) {
    if (optional) return nullptr;
    throw;
  }
}

template <class T>
FactorsPtr<T> Analysis::lu(
    Backend backend, const T* values, Leader<T>& leader, double largest) const {
  FactorsPtr<T> factors = symbolic(backend).factor(values, leader);
  const Pivots<T> pivots = factors->pivots();
  const double share = negligible_share(size());
  if (std::ranges::all_of(pivots.values, [&](T p) { return magnitude(p) > share * largest; })) {
    return factors;
  }
  // A small pivot may only reflect the units, so judge it with rows and then columns scaled to one.
  std::vector<double> row_sizes(size());
  for (int32_t p = 0; p < a_.entries(); ++p) {
    row_sizes[a_.rows[p]] = std::max(row_sizes[a_.rows[p]], magnitude(values[p]));
  }
  for (int32_t k = 0; k < size(); ++k) {
    const double pivot = magnitude(pivots.values[k]) / row_sizes[pivots.rows[k]];
    if (pivot > share) continue;
    double column_size = 0;
    for (int32_t p = a_.starts[pivots.columns[k]]; p < a_.starts[pivots.columns[k] + 1]; ++p) {
      column_size = std::max(column_size, magnitude(values[p]) / row_sizes[a_.rows[p]]);
    }
    if (pivot > share * column_size) continue;
    // Another member's pivots must not decide that this one is singular.
    Leader<T> alone;
    return leader.values ? lu(backend, values, alone, largest) : throw Failure{Status::singular};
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
      factors = cholesky(backend, method, values, leader);
    }
    if (!factors) {
      backend = general_backend(method);
      factors = lu(backend, values, leader, largest);
      if (full_precision) factors = std::make_unique<Refined<T>>(std::move(factors), a_, values);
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
