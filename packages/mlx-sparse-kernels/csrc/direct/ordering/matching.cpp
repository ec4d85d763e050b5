#include "direct/ordering/matching.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace sparse::direct {
namespace {

constexpr double kFar = std::numeric_limits<double>::infinity();

// The assignment problem for the costs -log2(size), by shortest augmenting paths. The exponents are
// its dual variables: no entry's slack is negative, and a matched entry's is zero.
class Assignment {
 public:
  Assignment(const Columns& a, const std::vector<double>& sizes)
      : a_(a),
        costs_(sizes.size()),
        rows_(a.size(), -1),
        result_{
            Indices(a.size(), -1), std::vector<double>(a.size(), kFar),
            std::vector<double>(a.size(), kFar)},
        distances_(a.size(), kFar),
        reached_from_(a.size()) {
    for (int32_t p = 0; p < a.entries(); ++p) {
      costs_[p] = -std::log2(sizes[p]);
      double& exponent = result_.row_exponents[a.rows[p]];
      exponent = std::min(exponent, costs_[p]);
    }
    if (std::ranges::count(result_.row_exponents, kFar)) throw Failure{Status::singular};
    for (int32_t j = 0; j < a.size(); ++j) {
      double& exponent = result_.column_exponents[j];
      for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
        exponent = std::min(exponent, costs_[p] - result_.row_exponents[a.rows[p]]);
      }
      if (exponent == kFar) throw Failure{Status::singular};
    }
  }

  Matching solve() && {
    // The diagonal goes first, so that ties leave a symmetric pattern symmetric.
    for (int32_t j = 0; j < a_.size(); ++j) {
      if (const int32_t p = a_.find(j, j); p >= 0 && slack(p, j) == 0) match(j, j);
    }
    for (int32_t j = 0; j < a_.size(); ++j) {
      for (int32_t p = a_.starts[j]; p < a_.starts[j + 1] && rows_[j] < 0; ++p) {
        if (result_.columns[a_.rows[p]] < 0 && slack(p, j) == 0) match(a_.rows[p], j);
      }
    }
    for (int32_t j = 0; j < a_.size(); ++j) {
      if (rows_[j] < 0) augment(j);
    }
    return std::move(result_);
  }

 private:
  struct Visit {
    double distance;
    int32_t turn, row;

    // Ties are taken first come, first served, which keeps the search near its start.
    bool operator<(const Visit& other) const {
      return distance != other.distance ? distance > other.distance : turn > other.turn;
    }
  };

  double slack(int32_t p, int32_t column) const {
    const double row_part = costs_[p] - result_.row_exponents[a_.rows[p]];
    return std::max(0.0, row_part - result_.column_exponents[column]);
  }

  void match(int32_t row, int32_t column) {
    rows_[column] = row;
    result_.columns[row] = column;
  }

  // Dijkstra's search from a free column for the nearest free row.
  void augment(int32_t start) {
    double shortest = kFar;
    int32_t free_row = -1, turn = 0;
    const auto scan = [&](int32_t column, double distance) {
      for (int32_t p = a_.starts[column]; p < a_.starts[column + 1]; ++p) {
        const int32_t row = a_.rows[p];
        const double further = distance + slack(p, column);
        if (!(further < shortest && further < distances_[row])) continue;
        reached_from_[row] = column;
        if (result_.columns[row] < 0) {
          shortest = further;
          free_row = row;
          continue;
        }
        if (distances_[row] == kFar) touched_.push_back(row);
        distances_[row] = further;
        heap_.push_back({further, turn++, row});
        std::push_heap(heap_.begin(), heap_.end());
      }
    };
    scan(start, 0);
    while (!heap_.empty() && heap_.front().distance < shortest) {
      std::pop_heap(heap_.begin(), heap_.end());
      const Visit next = heap_.back();
      heap_.pop_back();
      if (next.distance == distances_[next.row]) scan(result_.columns[next.row], next.distance);
    }
    if (free_row < 0) throw Failure{Status::singular};

    result_.column_exponents[start] += shortest;
    for (int32_t row : touched_) {
      const double gain = std::max(0.0, shortest - std::exchange(distances_[row], kFar));
      result_.row_exponents[row] -= gain;
      result_.column_exponents[result_.columns[row]] += gain;
    }
    touched_.clear();
    heap_.clear();
    for (int32_t row = free_row; row >= 0;) {
      const int32_t column = reached_from_[row], displaced = rows_[column];
      match(row, column);
      row = displaced;
    }
  }

  const Columns& a_;
  std::vector<double> costs_;
  Indices rows_;
  Matching result_;

  std::vector<double> distances_;
  Indices reached_from_, touched_;
  std::vector<Visit> heap_;
};

}  // namespace

Matching heaviest_matching(const Columns& a, const std::vector<double>& sizes) {
  return Assignment(a, sizes).solve();
}

}  // namespace sparse::direct
