// Whether factors can be trusted, and whether the matrix behind them is singular.
#pragma once

#include <limits>
#include <random>
#include <utility>

#include "direct/base/backend.h"

namespace sparse::direct {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// Up to this growth, factors are accurate without a trial solve.
constexpr double kSafeGrowth = 1e4;

// A pivot below these, relative to its row and column or to the largest entry, calls for
// `is_singular`.
constexpr double kSmallPivot = 1e-6, kSmallPivotOfLargest = 1e-9;

// Relative to its row and column, a pivot below this is only what rounding left of zero.
inline double negligible_pivot(int32_t size) {
  return 4 * kEpsilon * std::sqrt(size);
}

// Calls body(i, term) for each term of entry i of A x, or of A^T x.
template <class T, class Body>
void each_term(const Columns& a, const T* values, const T* x, bool transposed, Body body) {
  for (int32_t j = 0; j < a.size(); ++j) {
    for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
      body(transposed ? j : a.rows[p], values[p] * x[transposed ? a.rows[p] : j]);
    }
  }
}

// Checks factors of one matrix with its rows and then its columns scaled to one, so
// that units do not matter.
template <class T>
class FactorDiagnostics {
 public:
  FactorDiagnostics(const Columns& a, const T* values)
      : a_(a), values_(values), rows_(a.size()), columns_(a.size()) {
    for (int32_t p = 0; p < a.entries(); ++p) {
      rows_[a.rows[p]] = std::max(rows_[a.rows[p]], magnitude(values[p]));
    }
    if (std::ranges::min(rows_) == 0) throw Failure{Status::singular};
    for (int32_t j = 0; j < a.size(); ++j) {
      double size = 0;
      for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
        size = std::max(size, magnitude(values[p]) / rows_[a.rows[p]]);
      }
      if (size == 0) throw Failure{Status::singular};
      columns_[j] = size;
    }
  }

  const std::vector<double>& column_sizes() const { return columns_; }

  // Throws if the pivots show that the matrix, whose largest entry is given, is singular.
  void require_nonsingular(const Factors<T>& factors, double largest) const {
    const Pivots<T> pivots = factors.pivots();
    double relative = INFINITY, absolute = INFINITY;
    for (int32_t k = 0; k < a_.size(); ++k) {
      const double pivot = magnitude(pivots.values[k]);
      absolute = std::min(absolute, pivot);
      relative = std::min(relative, pivot / rows_[pivots.rows[k]] / columns_[pivots.columns[k]]);
    }
    const bool small = relative < kSmallPivot || absolute < kSmallPivotOfLargest * largest;
    if (relative <= negligible_pivot(a_.size()) || (small && is_singular(factors))) {
      throw Failure{Status::singular};
    }
  }

  // The larger backward error of two trial solves, one of them transposed. Infinite on overflow.
  // It is measured row by row, unless `normwise`: that one stays small if the matrix is singular.
  double backward_error(const Factors<T>& factors, bool normwise = false) const {
    double worst = 0;
    for (bool transposed : {false, true}) {
      std::vector<T> x = trial(transposed ? rows_ : columns_), residual(x.size());
      std::vector<double> bound(x.size());
      each_term(a_, values_, x.data(), transposed, [&](int32_t i, T term) {
        residual[i] += term;
        bound[i] += magnitude(term);
      });
      x = residual;
      factors.solve(x.data(), 1, transposed);
      each_term(a_, values_, x.data(), transposed, [&](int32_t i, T term) {
        residual[i] -= term;
        bound[i] += magnitude(term);
      });
      const std::vector<double>& sizes = transposed ? columns_ : rows_;
      double largest = 0;
      for (size_t i = 0; normwise && i < x.size(); ++i) {
        largest = std::max(largest, bound[i] / sizes[i]);
      }
      for (size_t i = 0; i < x.size(); ++i) {
        const double error = magnitude(residual[i]) / (normwise ? largest * sizes[i] : bound[i]);
        worst = std::isnan(error) ? INFINITY : std::max(worst, error);
      }
    }
    return worst;
  }

  // The share of an error that one step of refinement leaves, given the factors of a nearby matrix.
  double contraction(const Factors<T>& factors, const T* nearby) const {
    std::vector<T> x = trial(columns_), next;
    double before = 0;
    for (int step = 0; step < 2 && scaled_size(x) > 0; ++step) {
      before = scaled_size(x);
      next.assign(x.size(), T{});
      for (int32_t j = 0; j < a_.size(); ++j) {
        for (int32_t p = a_.starts[j]; p < a_.starts[j + 1]; ++p) {
          next[a_.rows[p]] += (values_[p] - nearby[p]) * x[j];
        }
      }
      factors.solve(next.data(), 1, false);
      x.swap(next);
    }
    return scaled_size(x) / before;
  }

  // Whether rounding the entries could make the matrix singular. A pivot cannot tell, as it gathers
  // the rounding of up to n rows. Inverse iteration finds the vectors u and v that A nearly
  // annihilates from each side, and then u^T A v is compared with the rounding in its terms.
  bool is_singular(const Factors<T>& factors) const {
    std::vector<T> u = trial(std::vector<double>(a_.size(), 1)), v(u.size()), image;
    for (size_t j = 0; j < u.size(); ++j) u[j] *= columns_[j];
    factors.solve(u.data(), 1, true);
    std::vector<double> weights = rows_;
    double product = 0, terms = 0;
    for (int step = 0; step < 2; ++step) {
      product = terms = 0;
      for (size_t i = 0; i < u.size(); ++i) {
        v[i] = weights[i] * (u[i] == T{} ? T{1} : conjugate(u[i]) / std::abs(u[i]));
        product += std::abs(u[i]) * std::exchange(weights[i], 0);
      }
      factors.solve(v.data(), 1, false);
      image.assign(u.size(), T{});
      each_term(a_, values_, v.data(), false, [&](int32_t i, T term) {
        weights[i] += std::abs(term);
        image[i] += term;
      });
      for (size_t i = 0; i < u.size(); ++i) terms += std::abs(u[i]) * weights[i];
      if (step > 0 || !std::isfinite(terms)) break;
      // If only their own rounding keeps the factors from being singular, A v does not lead back.
      factors.solve(image.data(), 1, false);
      if (scaled_size(image) < scaled_size(v) / 4) return true;
    }
    return std::isfinite(terms) && product < 2 * kEpsilon * terms;
  }

 private:
  double scaled_size(const std::vector<T>& x) const {
    double sum = 0;
    for (size_t j = 0; j < x.size(); ++j) sum += magnitude(x[j]) * columns_[j];
    return sum;
  }

  // Irregular, so that no structure cancels it, but the same on every call.
  static std::vector<T> trial(const std::vector<double>& sizes) {
    // Leaves room for sums when a size is subnormal.
    constexpr double kSmallestSize = 1e-290;
    std::minstd_rand random;
    std::vector<T> x;
    x.reserve(sizes.size());
    for (double size : sizes) {
      x.push_back((1 + double(random()) / random.max()) / 16 / std::max(size, kSmallestSize));
    }
    return x;
  }

  const Columns& a_;
  const T* values_;
  std::vector<double> rows_, columns_;
};

}  // namespace sparse::direct
