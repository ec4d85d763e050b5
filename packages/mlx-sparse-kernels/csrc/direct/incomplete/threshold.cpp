#include "direct/incomplete/threshold.h"

#include <queue>
#include <stdexcept>
#include <utility>

#include "direct/ordering/minimum_degree.h"
#include "direct/supernodal/scaling.h"

namespace sparse::direct {
namespace {

// Stands in for a pivot that dropping has removed, unless the tolerance is larger.
constexpr double kLeastReplacement = 1e-8;

template <class T>
class ThresholdElimination {
 public:
  ThresholdElimination(const Columns& a, const T* values, const DropRules& rules)
      : a_(a),
        values_(values),
        rules_(rules),
        tolerance_(rules.tolerance),
        scaling_(find_scaling(a, values, Form::general, false)),
        x_(a.size()),
        visited_(a.size(), -1) {
    result_.columns = result_.rows = minimum_degree_order(symmetric_graph(a, scaling_.matched));
    if (!scaling_.matched.empty()) {
      for (int32_t& column : result_.columns) column = scaling_.matched[column];
    }
    places_ = inverse_of(result_.rows);
  }

  ThresholdFactors<T> run() && {
    for (int32_t k = 0; k < a_.size(); ++k) {
      eliminate(k);
      keep(k, choose_pivot(k));
    }
    for (int32_t& row : result_.lower.rows) row = places_[row];
    undo_scaling();
    return std::move(result_);
  }

 private:
  struct Entry {
    int32_t row;
    T value;
    double size;  // its effect on the product L U
  };

  // Leaves the column's part of U in `entries_`, and the rest in `x_` at `candidates_`.
  void eliminate(int32_t k) {
    entries_.clear();
    candidates_.clear();
    const auto add = [&](int32_t row, T value) {
      x_[row] += value;
      if (std::exchange(visited_[row], k) == k) return;
      places_[row] < k ? pending_.push(places_[row]) : candidates_.push_back(row);
    };
    const int32_t column = result_.columns[k];
    add(result_.rows[k], T{});
    for (int32_t p = a_.starts[column]; p < a_.starts[column + 1]; ++p) {
      add(a_.rows[p], values_[p] * scaling_.factors[0][a_.rows[p]] * scaling_.factors[1][column]);
    }
    allowance_ += rules_.fill_factor * (a_.starts[column + 1] - a_.starts[column]) - 1;
    const auto& lower = result_.lower;
    while (!pending_.empty()) {
      const int32_t j = pending_.top(), row = result_.rows[j];
      pending_.pop();
      const T u = std::exchange(x_[row], {});
      if (magnitude(u) <= tolerance_) continue;
      entries_.push_back({row, u, magnitude(u)});
      for (int32_t p = lower.starts[j] + 1; p < lower.starts[j + 1]; ++p) {
        add(lower.rows[p], -u * lower.values[p]);
      }
    }
  }

  T choose_pivot(int32_t k) {
    const int32_t diagonal = result_.rows[k];
    const auto size = [&](int32_t row) { return magnitude(x_[row]); };
    int32_t chosen = std::ranges::max(candidates_, {}, size);
    if (size(diagonal) > 0 && size(diagonal) >= rules_.pivot_threshold * size(chosen)) {
      chosen = diagonal;
    }
    std::swap(result_.rows[k], result_.rows[places_[chosen]]);
    std::swap(places_[chosen], places_[diagonal]);
    const T pivot = std::exchange(x_[chosen], {});
    return pivot != T{} ? pivot : std::max(tolerance_, kLeastReplacement);
  }

  // Stores the largest entries, as many as the columns so far have room for.
  void keep(int32_t k, T pivot) {
    for (int32_t row : candidates_) {
      const T value = std::exchange(x_[row], {});
      // A small entry beside a small pivot is still a large multiplier.
      const double size = magnitude(value) / std::min(1.0, magnitude(pivot));
      if (!(size <= tolerance_)) entries_.push_back({row, value, size});
    }
    for (const Entry& entry : entries_) {
      if (!std::isfinite(entry.size)) throw Failure{Status::unstable};
    }
    if (entries_.size() > allowance_) {
      const auto end = entries_.begin() + static_cast<int64_t>(allowance_);
      std::ranges::nth_element(entries_, end, std::greater{}, &Entry::size);
      // Dropping earlier in the next columns keeps the work in proportion to what is stored.
      tolerance_ = std::max(tolerance_, std::min(end->size, kLargestTolerance));
      entries_.erase(end, entries_.end());
    } else {
      tolerance_ = std::max(rules_.tolerance, tolerance_ / 2);
    }
    allowance_ -= entries_.size();

    const auto append = [](auto& triangle, int32_t row, T value) {
      triangle.rows.push_back(row);
      triangle.values.push_back(value);
    };
    append(result_.lower, result_.rows[k], 1);
    append(result_.upper, k, pivot);
    for (const auto& [row, value, _] : entries_) {
      places_[row] < k ? append(result_.upper, places_[row], value)
                       : append(result_.lower, row, value / pivot);
    }
    for (auto* triangle : {&result_.lower, &result_.upper}) {
      if (triangle->rows.size() > INT32_MAX) {
        throw std::overflow_error("[threshold_lu] the factors have too many entries for MLX.");
      }
      triangle->starts.push_back(triangle->rows.size());
    }
  }

  // R A C = L U gives A = (R^-1 L R) (R^-1 U C^-1). The scales are powers of two.
  void undo_scaling() {
    const auto row_scale = [&](int32_t i) { return scaling_.factors[0][result_.rows[i]]; };
    const auto rescale = [&](auto& triangle, int32_t k, double factor) {
      for (int32_t p = triangle.starts[k]; p < triangle.starts[k + 1]; ++p) {
        triangle.values[p] *= factor / row_scale(triangle.rows[p]);
      }
    };
    for (int32_t k = 0; k < a_.size(); ++k) {
      rescale(result_.lower, k, row_scale(k));
      rescale(result_.upper, k, 1 / scaling_.factors[1][result_.columns[k]]);
    }
  }

  static constexpr double kLargestTolerance = 1e-2;

  const Columns& a_;
  const T* values_;
  const DropRules rules_;
  double tolerance_, allowance_ = 0;
  const Scaling scaling_;
  ThresholdFactors<T> result_;

  std::vector<T> x_;  // one column, and zero between steps
  Indices visited_, places_, candidates_;
  std::priority_queue<int32_t, Indices, std::greater<>> pending_;  // columns of L, in their order
  std::vector<Entry> entries_;
};

}  // namespace

template <class T>
ThresholdFactors<T> threshold_lu(const Columns& a, const T* values, const DropRules& rules) {
  for (int32_t j = 0; j < a.size(); ++j) {
    if (a.starts[j] == a.starts[j + 1]) throw Failure{Status::singular};
  }
  for (int32_t p = 0; p < a.entries(); ++p) {
    if (!std::isfinite(magnitude(values[p]))) throw Failure{Status::not_finite};
  }
  if (a.size() == 0) return {};
  return ThresholdElimination<T>(a, values, rules).run();
}

template ThresholdFactors<double> threshold_lu(const Columns&, const double*, const DropRules&);
template ThresholdFactors<Complex> threshold_lu(const Columns&, const Complex*, const DropRules&);

}  // namespace sparse::direct
