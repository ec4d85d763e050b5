// Left-looking LU with threshold partial pivoting (Gilbert and Peierls, 1988), whose searches
// follow a pruned L (Eisenstat and Liu, 1993). It takes time in proportion to its arithmetic.
#include "direct/circuit/pivoting.h"

#include <bit>
#include <limits>
#include <utility>

#include "direct/ordering/graph.h"

namespace sparse::direct {
namespace {

// A pivot is at least this much of the largest entry in its column.
constexpr double kThreshold = 1e-3;

// How many times the predicted work is allowed, and how much more for any matrix.
constexpr double kOverrunAllowed = 32, kWorkAlwaysAllowed = 1e6;

constexpr size_t kMostTerms = std::numeric_limits<int32_t>::max();

// The power of two that brings a size between one and two, or as near as a double can.
double unit_scale(double size) {
  const uint64_t exponent = std::bit_cast<uint64_t>(size) & uint64_t{0x7ff} << 52;
  return 1 / std::max(std::bit_cast<double>(exponent), std::numeric_limits<double>::min());
}

template <class T>
class Elimination {
 public:
  Elimination(const Columns& a, const BlockOrder& order, const T* values)
      : a_(a),
        order_(order),
        values_(values),
        work_left_(kOverrunAllowed * (order.work + order.entries) + kWorkAlwaysAllowed),
        rows_(order.rows),
        places_(inverse_of(order.rows)),
        row_lengths_(a.size()),
        visited_(a.size(), -1),
        search_ends_(a.size()),
        upper_counts_(a.size()),
        pruned_(a.size()),
        scales_(a.size()),
        multipliers_(a.size()),
        pivots_(a.size()),
        x_(a.size()),
        path_(a.size()),
        reached_(a.size()),
        candidates_(a.size()),
        outside_(a.size()) {
    for (int32_t p = 0; p < a.entries(); ++p) {
      scales_[a.rows[p]] = std::max(scales_[a.rows[p]], magnitude(values[p]));
      ++row_lengths_[a.rows[p]];
    }
    for (double& scale : scales_) scale = unit_scale(scale);
    const size_t expected = std::min<double>(0.6 * order.entries, 4.0 * a.entries());
    for (Part* part : {&lower_, &above_}) {
      part->starts.reserve(a.size() + 1);
      part->rows.reserve(expected);
      part->values.reserve(expected);
    }
  }

  Eliminated<T> run() && {
    for (size_t block = 1; block < order_.blocks.size(); ++block) {
      const int32_t first = order_.blocks[block - 1];
      for (int32_t k = first; k < order_.blocks[block]; ++k) eliminate(k, first);
    }
    Eliminated<T> result{{std::move(rows_), order_.columns}, {}, std::move(pivots_)};
    list_terms(result.layout, result.terms);
    result.scales.reserve(a_.size());
    for (int32_t row : result.layout.rows) result.scales.push_back(scales_[row]);
    result.growth = std::isfinite(total_) ? growth_ : INFINITY;
    return result;
  }

 private:
  // Terms by column, with the row numbers of A.
  struct Part : Columns {
    std::vector<T> values;
  };

  // Step k, in the block that starts at `first`.
  void eliminate(int32_t k, int32_t first) {
    reached_count_ = candidate_count_ = 0;
    const int32_t column = order_.columns[k];
    int32_t outside_count = 0;
    double size = 0, term = 0, multiplier = 1;
    T* const x = x_.data();
    for (int32_t p = a_.starts[column], end = a_.starts[column + 1]; p < end; ++p) {
      const int32_t row = a_.rows[p];
      size = std::max(size, magnitude(x[row] = values_[p] * scales_[row]));
      if (places_[row] < first) {
        outside_[outside_count++] = row;
      } else if (visit(row, k)) {
        search(places_[row], k);
      }
    }
    for (int32_t i = reached_count_ - 1; i >= 0; --i) {
      const int32_t j = reached_[i], begin = lower_.starts[j], end = lower_.starts[j + 1];
      const T u = x[rows_[j]];
      term = std::max(term, magnitude(u) * multipliers_[j]);
      for (int32_t p = begin; p < end; ++p) x[lower_.rows[p]] -= u * lower_.values[p];
      work_left_ -= end - begin + 1;
    }

    const int32_t chosen = choose(rows_[k]), displaced = rows_[k];
    std::swap(rows_[k], rows_[places_[chosen]]);
    std::swap(places_[chosen], places_[displaced]);
    const T pivot = pivots_[k] = std::exchange(x[chosen], {}), inverse = 1.0 / pivot;
    double sum = magnitude(pivot) + magnitude(inverse);
    const auto finish = [&](Part& part, int32_t row) {
      const T value = std::exchange(x[row], {}) * inverse;
      part.rows.push_back(row);
      part.values.push_back(value);
      sum += magnitude(value);
      return magnitude(value);
    };
    for (int32_t row : std::span(candidates_.data(), candidate_count_)) {
      if (row != chosen) multiplier = std::max(multiplier, finish(lower_, row));
    }
    for (int32_t i = reached_count_ - 1; i >= 0; --i) finish(above_, rows_[reached_[i]]);
    for (int32_t row : std::span(outside_.data(), outside_count)) finish(above_, row);
    if (work_left_ < 0 || lower_.rows.size() + above_.rows.size() > kMostTerms) {
      throw Failure{Status::unstable};
    }
    for (Part* part : {&lower_, &above_}) part->starts.push_back(part->rows.size());
    upper_counts_[k] = reached_count_;
    multipliers_[k] = multiplier;
    growth_ = std::max(growth_, std::max(term, magnitude(pivot) * multiplier) / size);
    total_ += sum;

    search_ends_[k] = lower_.entries();
    for (int32_t j : std::span(reached_.data(), reached_count_)) prune(j, k);
  }

  // Notes that column k has an entry in this row. True if that is news, and the row has a pivot.
  bool visit(int32_t row, int32_t k) {
    if (std::exchange(visited_[row], k) == k) return false;
    if (places_[row] >= k) candidates_[candidate_count_++] = row;
    return places_[row] < k;
  }

  // Depth first through the columns of L. Each is listed after all those that it updates.
  void search(int32_t start, int32_t k) {
    path_[0] = {start, lower_.starts[start]};
    for (int32_t depth = 0; depth >= 0;) {
      auto [j, p] = path_[depth];
      while (p < search_ends_[j] && !visit(lower_.rows[p], k)) ++p;
      if (p < search_ends_[j]) {
        const int32_t next = places_[lower_.rows[p]];
        path_[depth].second = p + 1;
        path_[++depth] = {next, lower_.starts[next]};
      } else {
        reached_[reached_count_++] = j;
        --depth;
      }
    }
  }

  // The diagonal keeps the predicted fill. Failing that, short rows are favoured: a pivot's row is
  // added to all the others in its column.
  int32_t choose(int32_t diagonal) const {
    const std::span candidates(candidates_.data(), candidate_count_);
    double largest = 0, best_score = -1;
    for (int32_t row : candidates) largest = std::max(largest, magnitude(x_[row]));
    if (largest == 0) throw Failure{Status::singular};
    const auto is_allowed = [&](int32_t row) { return magnitude(x_[row]) / kThreshold >= largest; };
    if (is_allowed(diagonal)) return diagonal;
    int32_t best = -1;
    for (int32_t row : candidates) {
      const double score = magnitude(x_[row]) / row_lengths_[row];
      if (is_allowed(row) && score > best_score) best = row, best_score = score;
    }
    return best;
  }

  // If L(k, j) and U(j, k) both exist, column k of L has all the rows of column j that still lack a
  // pivot. A search then finds them through k, and can skip them in j.
  void prune(int32_t j, int32_t k) {
    if (pruned_[j]) return;
    int32_t* const rows = lower_.rows.data();
    int32_t kept = lower_.starts[j];
    const int32_t end = lower_.starts[j + 1];
    if (std::find(rows + kept, rows + end, rows_[k]) == rows + end) return;
    for (int32_t p = kept; p < end; ++p) {
      if (places_[rows[p]] > k) continue;
      std::swap(rows[p], rows[kept]);
      std::swap(lower_.values[p], lower_.values[kept++]);
    }
    search_ends_[j] = kept;
    pruned_[j] = true;
  }

  // Substitution takes the blocks from last to first, and in each goes down L and then up U.
  void list_terms(Layout& to, std::vector<T>& terms) const {
    terms.resize(lower_.entries() + above_.entries());
    to.term_rows.resize(terms.size());
    to.term_columns.resize(terms.size());
    to.column_terms.resize(a_.size());
    int32_t used = 0;
    const auto append = [&](const Part& part, int32_t k) {
      for (int32_t p = part.starts[k], end = part.starts[k + 1]; p < end; ++p, ++used) {
        to.term_rows[used] = places_[part.rows[p]];
        to.term_columns[used] = k;
        terms[used] = part.values[p];
      }
      return used;
    };
    for (size_t block = order_.blocks.size() - 1; block > 0; --block) {
      const int32_t begin = order_.blocks[block - 1], end = order_.blocks[block];
      for (int32_t k = begin; k < end; ++k) {
        to.column_terms[k].lower = used;
        to.column_terms[k].lower_end = append(lower_, k);
      }
      for (int32_t k = end - 1; k >= begin; --k) {
        to.column_terms[k].upper = used;
        to.column_terms[k].upper_end = used + upper_counts_[k];
        to.column_terms[k].above_end = append(above_, k);
      }
    }
  }

  const Columns& a_;
  const BlockOrder& order_;
  const T* values_;
  double work_left_;
  double growth_ = 0, total_ = 0;  // the sum collects the NaN that a maximum loses

  Part lower_, above_;     // a column of the second has its part of U, and then that of F
  Indices rows_, places_;  // each the inverse of the other
  Indices row_lengths_, visited_, search_ends_, upper_counts_;
  std::vector<char> pruned_;
  std::vector<double> scales_, multipliers_;  // the second has the largest in each column of L
  std::vector<T> pivots_, x_;                 // x_ holds one column, and is zero between steps

  std::vector<std::pair<int32_t, int32_t>> path_;
  // The present column's part of U, its rows without a pivot, and those in earlier blocks.
  Indices reached_, candidates_, outside_;
  int32_t reached_count_ = 0, candidate_count_ = 0;
};

}  // namespace

template <class T>
Eliminated<T> eliminate_with_pivoting(const Columns& a, const BlockOrder& order, const T* values) {
  return Elimination<T>(a, order, values).run();
}

template Eliminated<double> eliminate_with_pivoting(
    const Columns&, const BlockOrder&, const double*);
template Eliminated<Complex> eliminate_with_pivoting(
    const Columns&, const BlockOrder&, const Complex*);

}  // namespace sparse::direct
