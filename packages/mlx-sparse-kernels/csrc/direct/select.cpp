// Factors one matrix: chooses the back end, checks its factors, and falls back on another.
#include "direct/analysis.h"
#include "direct/base/refine.h"

namespace sparse::direct {
namespace {

// What rounding to single precision, and sums in another order, may leave of a Hermitian matrix.
constexpr double kAsymmetryAllowed = 1e-4;

// NaN if any value is not finite.
template <class T>
double largest_magnitude(const T* values, int32_t count) {
  // Separate maxima, so that no comparison waits for the one before.
  constexpr int kWays = 8;
  double largest[kWays] = {}, nans[kWays] = {};
  const auto take = [&](int way, const T& value) {
    largest[way] = std::max(largest[way], magnitude(value));
    nans[way] += 0 * magnitude(value);
  };
  int32_t p = 0;
  for (; p <= count - kWays; p += kWays) {
    for (int way = 0; way < kWays; ++way) take(way, values[p + way]);
  }
  for (; p < count; ++p) take(0, values[p]);
  double result = std::ranges::max(largest);
  for (double part : nans) result += part;
  return result;
}

template <class T>
struct Selector {
  const Analysis& analysis;
  const T* values;
  Backend& backend;  // the last one that was tried
  const Columns& a = analysis.pattern();
  const double largest = largest_magnitude(values, a.entries());

  FactorsPtr<T> factor(Method method, PivotReuse<T>& reuse, bool refine) {
    if (std::isnan(largest)) throw Failure{Status::not_finite};
    if (analysis.has_empty_row_or_column()) throw Failure{Status::singular};
    // The matrix is empty, or the system for QR is the identity.
    if (a.size() == analysis.top_rows()) method = Method::lower;
    if (method == Method::lower || method == Method::upper || method == Method::qr) {
      return factor_with(method, values, reuse);
    }
    if (method == Method::automatic || method == Method::cholesky) {
      if (auto factors = cholesky(method == Method::automatic, reuse)) return factors;
    }
    return lu(method, reuse, refine);
  }

  FactorsPtr<T> factor_with(Method method, const T* matrix, PivotReuse<T>& reuse) {
    backend = analysis.choose(method);
    return analysis.symbolic(backend, method == Method::strict_lu).factor(matrix, reuse);
  }

  // The largest |a_ij - conj(a_ji)| / sqrt(|a_ii a_jj|), or the first that is beyond the limit.
  double asymmetry(double limit) const {
    const Indices& mirror = analysis.transposed_positions();
    const auto root = [&](int32_t j) {
      const int32_t p = a.find(j, j);
      return p < 0 ? 0 : std::sqrt(magnitude(values[p]));
    };
    double worst = 0;
    for (int32_t j = 0; j < a.size() && worst <= limit; ++j) {
      for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
        const double gap =
            magnitude(values[p] - (mirror[p] < 0 ? T{} : conjugate(values[mirror[p]])));
        if (gap > 0) worst = std::max(worst, gap / root(j) / root(a.rows[p]));
      }
    }
    return worst;
  }

  // With `optional`, null if the matrix does not qualify.
  FactorsPtr<T> cholesky(bool optional, PivotReuse<T>& reuse) {
    backend = analysis.choose(Method::cholesky);
    const double limit = optional ? 0 : kAsymmetryAllowed, found = asymmetry(limit);
    if (found > limit) {
      if (optional) return nullptr;
      for (int32_t j = 0; j < a.size(); ++j) {
        const int32_t p = a.find(j, j);
        if (p >= 0 && 2 * std::abs(std::imag(values[p])) > limit * magnitude(values[p])) {
          throw Failure{Status::complex_diagonal};
        }
      }
      throw Failure{Status::not_hermitian};
    }
    try {
      std::vector<double> diagonal(a.size());
      for (int32_t j = 0; j < a.size(); ++j) {
        const int32_t p = a.find(j, j);
        if (p < 0 || (diagonal[j] = std::real(values[p])) <= 0) throw Failure{Status::not_positive};
      }
      std::vector<T> hermitian;
      if (found > 0) {
        const Indices& mirror = analysis.transposed_positions();
        for (int32_t p = 0; p < a.entries(); ++p) {
          hermitian.push_back(
              mirror[p] < 0 ? T{} : (values[p] + conjugate(values[mirror[p]])) / 2.0);
        }
      }
      const T* factored = found > 0 ? hermitian.data() : values;
      FactorsPtr<T> factors = factor_with(Method::cholesky, factored, reuse);
      const Pivots<T> pivots = factors->pivots();
      const double negligible = negligible_pivot(a.size());
      for (int32_t k = 0; k < a.size(); ++k) {
        if (!(std::real(pivots.values[k]) > negligible * diagonal[pivots.rows[k]])) {
          throw Failure{Status::not_positive};
        }
      }
      const auto small = [&](T pivot) { return std::real(pivot) < kSmallPivot * largest; };
      if (std::ranges::any_of(pivots.values, small) &&
          FactorDiagnostics(a, factored).is_singular(*factors)) {
        throw Failure{Status::singular};
      }
      if (found > 0) return std::make_unique<Refined<T>>(std::move(factors), a, values);
      return factors;
    } catch (const Failure& failure) {
      if (failure.status == Status::singular) throw;
      if (optional) return nullptr;
      // Rounding picks the sign of a pivot that should be zero, and must not pick the error.
      PivotReuse<T> none;
      const Status by_lu = factor_matrix(analysis, Method::lu, values, none, false).status;
      throw by_lu == Status::singular ? Failure{by_lu} : failure;
    }
  }

  // The back ends accept small pivots to save fill, which can make the factors grow without bound.
  // Such factors say nothing about the matrix, not even that it is singular.
  FactorsPtr<T> lu(Method method, PivotReuse<T>& reuse, bool refine) {
    const FactorDiagnostics diagnostics(a, values);
    FactorsPtr<T> factors;
    double error = INFINITY;
    try {
      factors = factor_with(method, values, reuse);
      const bool safe = factors->growth(diagnostics.column_sizes()) <= kSafeGrowth;
      error = safe ? 0 : diagnostics.backward_error(*factors);
      if (error <= kErrorAllowed) diagnostics.require_nonsingular(*factors, largest);
    } catch (const Failure&) {
      if (error <= kErrorAllowed && !reuse.reference) throw;
      error = INFINITY;
    }
    if (error > kErrorAllowed) {
      factors.reset();
      // Another member's pivots must not decide about this one.
      if (PivotReuse<T> none; reuse.reference) return lu(method, none, refine);
      factors = factor_with(Method::strict_lu, values, reuse);
      error = diagnostics.backward_error(*factors);
      if (error > kErrorAllowed) {
        factors = std::make_unique<Refined<T>>(std::move(factors), a, values, true);
        if (diagnostics.backward_error(*factors) > kErrorAllowed) throw Failure{Status::unstable};
      }
      diagnostics.require_nonsingular(*factors, largest);
      if (error > kErrorAllowed) return factors;
    }
    if (refine || error > kErrorToRefine) {
      factors = std::make_unique<Refined<T>>(std::move(factors), a, values);
    }
    return factors;
  }
};

}  // namespace

template <class T>
Factored<T> factor_matrix(
    const Analysis& analysis, Method method, const T* values, PivotReuse<T>& reuse,
    bool full_precision) noexcept {
  Factored<T> result;
  try {
    result.factors =
        Selector<T>{analysis, values, result.backend}.factor(method, reuse, full_precision);
    result.status = Status::ok;
  } catch (const Failure& failure) {
    result.status = failure.status;
  } catch (...) {
    result.status = Status::out_of_memory;
  }
  return result;
}

template Factored<double> factor_matrix(
    const Analysis&, Method, const double*, PivotReuse<double>&, bool) noexcept;
template Factored<Complex> factor_matrix(
    const Analysis&, Method, const Complex*, PivotReuse<Complex>&, bool) noexcept;

}  // namespace sparse::direct
