// Factors one matrix: chooses the back end, checks its factors, and falls back on another.
#include "direct/analysis.h"
#include "direct/base/refine.h"

namespace sparse::direct {
namespace {

// What rounding to single precision, and sums in another order, may leave of a Hermitian matrix.
constexpr double kAsymmetryAllowed = 1e-4;

// Asymmetry up to this is less than the rounding of a factorization, which may read either
// triangle.
constexpr double kAsymmetryIgnored = 4 * kEpsilon;

// The most of an error that a step of refinement may leave, if the factors are of the symmetric
// part. The determinant is off by the square of this, so "auto" is as strict as the precision.
constexpr double kContractionAsked = 0.25, kContractionSingle = 1e-3, kContractionDouble = 1e-7;

// The widely scaled saddle points of interior-point methods exceed kErrorAllowed with any pivots,
// and strict LU would fill them in. Refinement repairs this much.
constexpr double kErrorAllowedForLdl = 1e-8;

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
  const bool full_precision;
  const Columns& a = analysis.pattern();
  const double largest = largest_magnitude(values, a.entries());

  FactorsPtr<T> factor(Method method, PivotReuse<T>& reuse) {
    if (std::isnan(largest)) throw Failure{Status::not_finite};
    if (analysis.has_empty_row_or_column()) throw Failure{Status::singular};
    // The matrix is empty, or the system for QR is the identity.
    if (a.size() == analysis.top_rows()) method = Method::lower;
    if (method == Method::lower || method == Method::upper || method == Method::qr) {
      return factor_with(method, values, reuse);
    }
    const bool automatic = method == Method::automatic;
    if (automatic || method == Method::cholesky) {
      if (auto factors = cholesky(automatic, reuse)) return factors;
    }
    if (automatic && analysis.choose(method) != analysis.choose(Method::own_lu)) {
      if (auto factors = circuit_lu(reuse)) return factors;
    }
    if (automatic || method == Method::ldl) {
      if (auto factors = ldl(automatic, reuse)) return factors;
    }
    return lu(method == Method::lu || method == Method::klu ? method : Method::own_lu, reuse);
  }

  FactorsPtr<T> factor_with(Method method, const T* matrix, PivotReuse<T>& reuse) {
    backend = analysis.choose(method);
    return analysis.symbolic(backend, method).factor(matrix, reuse);
  }

  // Calls body(p, j, q) for each entry p on or below the diagonal, which is in column j and has its
  // mirror image at q, and for each entry that has none, with a q of -1. Stops if that gives false.
  template <class Body>
  void each_pair(Body body) const {
    // In each column, the entries above the diagonal are asked for from the top down.
    Indices next = a.starts;
    for (int32_t j = 0; j < a.size(); ++j) {
      for (int32_t p = next[j]; p < a.starts[j + 1]; ++p) {
        const int32_t i = a.rows[p];
        int32_t mirror = i == j ? p : -1;
        if (i > j) {
          int32_t& q = next[i];
          for (; q < a.starts[i + 1] && a.rows[q] < j; ++q) {
            if (!body(q, i, -1)) return;
          }
          if (q < a.starts[i + 1] && a.rows[q] == j) mirror = q++;
        }
        if (!body(p, j, mirror)) return;
      }
    }
  }

  T mirror_image(int32_t position, bool conjugated) const {
    return position < 0 ? T{} : conjugated ? conjugate(values[position]) : values[position];
  }

  // The largest |a_ij - a_ji| / sqrt(sizes_i sizes_j), or the first that is not allowed.
  double asymmetry(std::vector<double> sizes, bool conjugated) const {
    for (double& size : sizes) size = std::sqrt(size);
    double worst = 0;
    each_pair([&](int32_t p, int32_t j, int32_t q) {
      const double gap = magnitude(values[p] - mirror_image(q, conjugated));
      const double size = sizes[j] * sizes[a.rows[p]];
      if (gap > worst * size) worst = gap / size;
      return worst <= kAsymmetryAllowed;
    });
    return worst;
  }

  // Empty if the matrix itself will do.
  std::vector<T> symmetric_part(double found, bool conjugated) const {
    if (found <= kAsymmetryIgnored) return {};
    std::vector<T> part(a.entries());
    each_pair([&](int32_t p, int32_t, int32_t q) {
      if (q < 0) return true;
      part[p] = values[p] / 2.0 + mirror_image(q, conjugated) / 2.0;
      part[q] = conjugated ? conjugate(part[p]) : part[p];
      return true;
    });
    return part;
  }

  // Makes factors of the symmetric part solve for the matrix. Null if they cannot.
  FactorsPtr<T> refine_nearby(FactorsPtr<T> factors, const T* part, bool optional) const {
    const double strict = full_precision ? kContractionDouble : kContractionSingle;
    const double found = FactorDiagnostics(a, values).contraction(*factors, part);
    if (!(found <= (optional ? strict : kContractionAsked))) return nullptr;
    return std::make_unique<Refined<T>>(std::move(factors), a, values, Fit::nearby, full_precision);
  }

  // Null if LU must do it. Unless `optional`, a matrix that does not qualify is an error.
  FactorsPtr<T> cholesky(bool optional, PivotReuse<T>& reuse) {
    const Method method = optional ? Method::own_cholesky : Method::cholesky;
    backend = analysis.choose(method);
    std::vector<double> diagonal(a.size());
    bool positive = true, real = true;
    for (int32_t j = 0; j < a.size(); ++j) {
      const int32_t p = a.find(j, j);
      const T entry = p < 0 ? T{} : values[p];
      diagonal[j] = magnitude(entry);
      positive &= std::real(entry) > 0;
      real &= 2 * std::abs(std::imag(entry)) <= kAsymmetryAllowed * diagonal[j];
    }
    if (optional && !positive) return nullptr;
    const double found = asymmetry(diagonal, true);
    if (found > kAsymmetryAllowed) {
      if (optional) return nullptr;
      throw Failure{real ? Status::not_hermitian : Status::complex_diagonal};
    }
    const std::vector<T> part = symmetric_part(found, true);
    const T* factored = part.empty() ? values : part.data();
    try {
      if (!positive) throw Failure{Status::not_positive};
      FactorsPtr<T> factors = factor_with(method, factored, reuse);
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
      return part.empty() ? std::move(factors)
                          : refine_nearby(std::move(factors), factored, optional);
    } catch (const Failure& failure) {
      const bool certain = failure.status == Status::singular && (part.empty() || !optional);
      if (certain || failure.status == Status::out_of_memory) throw;
      if (optional) return nullptr;
      // Rounding picks the sign of a pivot that should be zero, and must not pick the error.
      PivotReuse<T> none;
      const Status other = factor_matrix(analysis, Method::ldl, values, none, false).status;
      throw other == Status::singular ? Failure{other} : failure;
    }
  }

  // Null if LU must do it. Unless `optional`, a matrix that is not symmetric is an error.
  FactorsPtr<T> ldl(bool optional, PivotReuse<T>& reuse) {
    backend = analysis.choose(Method::ldl);
    std::vector<double> sizes(a.size());
    for (int32_t j = 0; j < a.size(); ++j) {
      for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
        sizes[j] = std::max(sizes[j], magnitude(values[p]));
      }
    }
    double found = asymmetry(sizes, true);
    const double plain = kIsComplex<T> && found > 0 ? asymmetry(sizes, false) : found;
    const bool conjugated = found <= plain;
    if ((found = std::min(found, plain)) > kAsymmetryAllowed) {
      if (optional) return nullptr;
      throw Failure{Status::not_hermitian};
    }
    const std::vector<T> part = symmetric_part(found, conjugated);
    const T* factored = part.empty() ? values : part.data();
    bool stable = false;
    try {
      const FactorDiagnostics diagnostics(a, factored);
      FactorsPtr<T> factors =
          factor_with(conjugated ? Method::ldl : Method::symmetric_ldl, factored, reuse);
      const double error = diagnostics.backward_error(*factors);
      if (!(error <= kErrorAllowedForLdl)) return nullptr;
      stable = error <= kErrorAllowed;
      diagnostics.require_nonsingular(*factors, largest);
      if (!part.empty()) return refine_nearby(std::move(factors), factored, optional);
      return refine_if_needed(std::move(factors), error);
    } catch (const Failure& failure) {
      if (failure.status == Status::out_of_memory || (stable && part.empty())) throw;
      return nullptr;
    }
  }

  FactorsPtr<T> refine_if_needed(FactorsPtr<T> factors, double error) const {
    if (!full_precision && error <= kErrorToRefine) return factors;
    return std::make_unique<Refined<T>>(std::move(factors), a, values, Fit::own, full_precision);
  }

  // Null if the factors leave any doubt. The supernodal solvers scale better, so they settle it.
  FactorsPtr<T> circuit_lu(PivotReuse<T>& reuse) {
    try {
      const FactorDiagnostics diagnostics(a, values);
      FactorsPtr<T> factors = factor_with(Method::circuit_lu, values, reuse);
      const double error = backward_error(diagnostics, *factors);
      if (error > kErrorAllowed) return nullptr;
      diagnostics.require_nonsingular(*factors, largest);
      return refine_if_needed(std::move(factors), error);
    } catch (const Failure&) {
      return nullptr;
    }
  }

  static double backward_error(const FactorDiagnostics<T>& diagnostics, const Factors<T>& lu) {
    return lu.growth(diagnostics.column_sizes()) <= kSafeGrowth ? 0
                                                                : diagnostics.backward_error(lu);
  }

  // The back ends accept small pivots to save fill, which can make the factors grow without bound.
  // Such factors say nothing about the matrix, not even that it is singular.
  FactorsPtr<T> lu(Method method, PivotReuse<T>& reuse) {
    const FactorDiagnostics diagnostics(a, values);
    FactorsPtr<T> factors;
    double error = INFINITY;
    try {
      factors = factor_with(method, values, reuse);
      error = backward_error(diagnostics, *factors);
      if (error <= kErrorAllowed) diagnostics.require_nonsingular(*factors, largest);
    } catch (const Failure& failure) {
      if (failure.bytes > 0 || (error <= kErrorAllowed && !reuse.reference)) throw;
      error = INFINITY;
    }
    if (error > kErrorAllowed) {
      factors.reset();
      // Another member's pivots must not decide about this one.
      if (PivotReuse<T> none; reuse.reference) return lu(method, none);
      factors = factor_with(Method::strict_lu, values, reuse);
      error = diagnostics.backward_error(*factors);
      if (error > kErrorAllowed) {
        if (diagnostics.backward_error(*factors, true) <= kErrorAllowed) {
          diagnostics.require_nonsingular(*factors, largest);
        }
        factors = std::make_unique<Refined<T>>(std::move(factors), a, values, Fit::unstable);
        if (diagnostics.backward_error(*factors) > kErrorAllowed) throw Failure{Status::unstable};
      }
      diagnostics.require_nonsingular(*factors, largest);
      if (error > kErrorAllowed) return factors;
    }
    return refine_if_needed(std::move(factors), error);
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
        Selector<T>{analysis, values, result.backend, full_precision}.factor(method, reuse);
    result.status = Status::ok;
  } catch (const Failure& failure) {
    result.status = failure.status;
    result.bytes = failure.bytes;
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
