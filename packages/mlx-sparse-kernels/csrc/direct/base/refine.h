// Iterative refinement.
#pragma once

#include "direct/base/diagnose.h"

namespace sparse::direct {

// Backward errors: one that even single-precision results are refined from, and the most that
// refinement is relied on to repair.
constexpr double kErrorToRefine = 1e-13, kErrorAllowed = 1e-10;

// How factors stand to the matrix that they solve for.
enum class Fit {
  own,
  unstable,  // its own, but a solution that refinement cannot repair becomes NaN
  nearby,    // those of another matrix
};

// Corrects each solution by its residual while that helps. This repairs what threshold pivoting
// loses, and lets the factors of a nearby matrix solve for the true one.
template <class T>
class Refined : public Factors<T> {
 public:
  Refined(
      FactorsPtr<T> factors, const Columns& a, const T* values, Fit fit = Fit::own,
      bool full_precision = true)
      : factors_(std::move(factors)),
        a_(a),
        values_(values, values + a.entries()),
        fit_(fit),
        enough_(full_precision ? 8 * kEpsilon : kErrorToRefine) {}

  void solve(T* x, int count, bool transposed) const override {
    const int64_t n = a_.size();
    const std::vector<T> b(x, x + n * count);
    factors_->solve(x, count, transposed);
    std::vector<T> residuals(n * count);
    std::vector<Progress> active(count);
    for (int i = 0; i < count; ++i) active[i] = {x + i * n, b.data() + i * n};
    // The solutions that still improve are corrected together.
    for (;;) {
      int kept = 0;
      for (Progress& one : active) {
        if (improves(one, residuals.data() + kept * n, transposed)) std::swap(active[kept++], one);
      }
      if (kept == 0) return;
      active.resize(kept);
      factors_->solve(residuals.data(), kept, transposed);
      for (int k = 0; k < kept; ++k) {
        for (int32_t i = 0; i < n; ++i) active[k].x[i] += residuals[k * n + i];
      }
    }
  }

  Pivots<T> pivots() const override { return factors_->pivots(); }
  int64_t entries() const override { return factors_->entries(); }
  bool invert(T* out) const override { return fit_ == Fit::own && factors_->invert(out); }

 private:
  struct Progress {
    T* x;
    const T* b;
    double error = INFINITY;
    std::vector<T> best = {};
  };

  // Writes the residual, and says whether it is worth a correction. If not, x is final.
  bool improves(Progress& one, T* residual, bool transposed) const {
    const int32_t n = a_.size();
    // The largest term, and not the largest sum, or one dense row would excuse all the others.
    double size = 0;
    for (int32_t i = 0; i < n; ++i) size = std::max(size, magnitude(residual[i] = one.b[i]));
    each_term(a_, values_.data(), one.x, transposed, [&](int32_t i, T term) {
      residual[i] -= term;
      size = std::max(size, magnitude(term));
    });
    double error = 0;
    for (int32_t i = 0; i < n; ++i) error = std::max(error, magnitude(residual[i]));
    if (error > one.error) std::ranges::copy(one.best, one.x);
    if (!(error < one.error / 2 && error > enough_ * size)) {
      if (fit_ == Fit::unstable && !(error <= kErrorToRefine * size)) std::fill_n(one.x, n, T(NAN));
      return false;
    }
    one.error = error;
    one.best.assign(one.x, one.x + n);
    return true;
  }

  FactorsPtr<T> factors_;
  const Columns& a_;
  std::vector<T> values_;
  Fit fit_;
  double enough_;  // the backward error to stop at
};

}  // namespace sparse::direct
