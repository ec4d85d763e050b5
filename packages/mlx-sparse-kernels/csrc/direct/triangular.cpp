// Substitution, for a matrix that is its own factor.
#include <numeric>

#include "direct/base/backend.h"

namespace sparse::direct {
namespace {

template <class T>
class TriangularFactors : public Factors<T> {
 public:
  TriangularFactors(const Columns& a, bool lower, const T* values)
      : a_(a), lower_(lower), values_(values, values + a.entries()), inverses_(a.size()) {
    for (int32_t j = 0; j < a.size(); ++j) {
      if (a.rows[diagonal(j)] != j || values[diagonal(j)] == T{}) throw Failure{Status::singular};
      inverses_[j] = 1.0 / values[diagonal(j)];
    }
  }

  void solve(T* x, int count, bool transposed) const override {
    const int32_t n = a_.size();
    for (int i = 0; i < count; ++i, x += n) {
      for (int32_t step = 0; step < n; ++step) {
        const int32_t j = lower_ != transposed ? step : n - 1 - step;
        const int32_t begin = a_.starts[j] + lower_, end = a_.starts[j + 1] - !lower_;
        T known = x[j];
        if (transposed) {
          for (int32_t p = begin; p < end; ++p) known -= values_[p] * x[a_.rows[p]];
          x[j] = known * inverses_[j];
        } else {
          x[j] = known *= inverses_[j];
          for (int32_t p = begin; p < end; ++p) x[a_.rows[p]] -= values_[p] * known;
        }
      }
    }
  }

  Pivots<T> pivots() const override {
    Indices order(a_.size());
    std::iota(order.begin(), order.end(), 0);
    Pivots<T> result{{}, order, order};
    for (int32_t j : order) result.values.push_back(values_[diagonal(j)]);
    return result;
  }

  int64_t entries() const override { return a_.entries(); }

  // The inverse is in the same triangle, so only its diagonal meets the transposed pattern.
  bool invert(T* out) const override {
    std::fill_n(out, a_.entries(), T{});
    for (int32_t j = 0; j < a_.size(); ++j) out[diagonal(j)] = inverses_[j];
    return true;
  }

 private:
  int32_t diagonal(int32_t j) const { return lower_ ? a_.starts[j] : a_.starts[j + 1] - 1; }

  const Columns& a_;
  bool lower_;
  // Each step waits for the one before, and a division would take most of that time.
  std::vector<T> values_, inverses_;
};

class Triangular : public SymbolicOf<Triangular> {
 public:
  explicit Triangular(const Columns& a) : a_(a) {
    for (int32_t j = 0; j < a.size(); ++j) lower_ &= a.rows[a.starts[j]] >= j;
  }

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>&) const {
    return std::make_unique<TriangularFactors<T>>(a_, lower_, values);
  }

 private:
  const Columns& a_;
  bool lower_ = true;
};

}  // namespace

SymbolicPtr analyze_triangular(const Problem& problem) {
  return std::make_unique<Triangular>(problem.a);
}

}  // namespace sparse::direct
