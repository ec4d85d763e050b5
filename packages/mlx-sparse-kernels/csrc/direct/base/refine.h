// Iterative refinement.
#pragma once

#include "direct/base/diagnose.h"

namespace sparse::direct {

// Backward errors: one that even single-precision results are refined from, and the most that
// refinement is relied on to repair.
constexpr double kErrorToRefine = 1e-13, kErrorAllowed = 1e-10;

// Corrects each solution by its residual while that helps. This repairs what threshold pivoting
// loses, and lets the factors of a nearby matrix solve for the true one. With `unstable`
// factors, a solution that it cannot repair becomes NaN.
template <class T>
class Refined : public Factors<T> {
 public:
  Refined(FactorsPtr<T> factors, const Columns& a, const T* values, bool unstable = false)
      : factors_(std::move(factors)),
        a_(a),
        values_(values, values + a.entries()),
        unstable_(unstable) {}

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
        if (unstable_ && !(error <= kErrorToRefine * size)) std::fill_n(x, n, T(NAN));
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
  bool unstable_;
};

}  // namespace sparse::direct
