#include "backend/cpu/structure/coarsening.h"

#include <memory>
#include <numbers>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/interpolation.h"

namespace sparse::cpu {
namespace {

using Indices = std::vector<int32_t>;
struct Nothing {};

std::span<const int32_t> row_of(const Compressed& pattern, int32_t row) {
  return {pattern.indices + pattern.indptr[row], pattern.indices + pattern.indptr[row + 1]};
}

// Calls append(row, workspace, columns) for each row. Each thread has a Workspace of its own.
template <class Workspace, class Append>
void build_rows(int32_t rows, double work, const NewRows& out, Append append) {
  const int threads = threads_for(work);
  const int64_t step = std::clamp<int64_t>(rows / (16 * threads), 1, 2048);
  std::vector<Indices> pieces(ceil_div(rows, step));
  struct alignas(2 * kCacheLine) Worker {
    Workspace workspace;
    Indices columns;
  };
  std::vector<Worker> workers(threads);
  parallel_for(pieces.size(), threads, [&](int64_t piece, int worker) {
    auto& [workspace, columns] = workers[worker];
    columns.clear();
    for (int64_t row = piece * step; row < std::min<int64_t>(rows, (piece + 1) * step); ++row) {
      const size_t before = columns.size();
      append(row, workspace, columns);
      out.indptr[row + 1] = columns.size() - before;
    }
    pieces[piece] = columns;
  });
  int64_t size = 0;
  for (const Indices& piece : pieces) size += piece.size();
  int32_t* indices = out.allocate(size);
  out.indptr[0] = 0;
  std::partial_sum(out.indptr, out.indptr + rows + 1, out.indptr);
  parallel_for(pieces.size(), threads, [&](int64_t piece, int) {
    std::ranges::copy(pieces[piece], indices + out.indptr[piece * step]);
  });
}

// Points by an integer measure, in a queue for each. Taking the oldest of equals makes the coarse
// points advance as a front, which keeps them regular on a regular mesh.
class Buckets {
 public:
  Buckets(int32_t points, int64_t measures) : points_(points), links_(points + measures) {
    for (uint32_t head = points; head < links_.size(); ++head) links_[head] = {head, head, 0};
  }

  bool holds(int32_t point) const { return links_[point].measure != kAbsent; }

  void insert(uint32_t point, uint32_t measure) {
    const uint32_t head = points_ + measure, last = links_[head].previous;
    links_[point] = {last, head, measure};
    links_[last].next = links_[head].previous = point;
    top_ = std::max<int64_t>(top_, measure);
  }

  uint32_t remove(int32_t point) {
    Link& link = links_[point];
    links_[link.previous].next = link.next;
    links_[link.next].previous = link.previous;
    return std::exchange(link.measure, kAbsent);
  }

  // A point of the largest measure, or -1 if none is left.
  int32_t largest() {
    while (top_ >= 0 && links_[points_ + top_].next >= points_) --top_;
    return top_ < 0 ? -1 : links_[points_ + top_].next;
  }

 private:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  struct Link {
    uint32_t previous, next, measure = kAbsent;
  };

  uint32_t points_;
  std::vector<Link> links_;  // the points, and then the head of each circular list
  int64_t top_ = -1;
};

}  // namespace

template <class T>
void strong_dependencies(const Compressed& a, const T* values, const NewRows& out) {
  build_rows<Nothing>(a.rows, a.size, out, [&](int32_t row, Nothing&, Indices& columns) {
    const auto strength = RowStrength::of(a, values, row);
    const auto is_strong = [&](int32_t p) {
      return strength.is_strong(values[p]) & (a.indices[p] != row);
    };
    for_entries_where(a, row, is_strong, [&](int32_t p) { columns.push_back(a.indices[p]); });
  });
}

int32_t split_points(const Compressed& strong, const Compressed& influences, int32_t* labels) {
  // A point's measure counts those that depend on it: once if undecided, and twice if fine.
  const int32_t points = strong.rows;
  size_t most = 0;
  for (int32_t i = 0; i < points; ++i) most = std::max(most, row_of(influences, i).size());
  Buckets undecided(points, 2 * most + 1);
  for (int32_t i = 0; i < points; ++i) {
    const size_t measure = row_of(influences, i).size();
    if (measure > 0 && !row_of(strong, i).empty()) undecided.insert(i, measure);
  }
  std::fill_n(labels, points, -1);
  for (int32_t chosen; (chosen = undecided.largest()) >= 0;) {
    undecided.remove(chosen);
    labels[chosen] = 0;
    for (int32_t fine : row_of(influences, chosen)) {
      if (!undecided.holds(fine)) continue;
      undecided.remove(fine);
      for (int32_t k : row_of(strong, fine)) {
        if (undecided.holds(k)) undecided.insert(k, undecided.remove(k) + 1);
      }
    }
    for (int32_t k : row_of(strong, chosen)) {
      if (undecided.holds(k)) undecided.insert(k, undecided.remove(k) - 1);
    }
  }
  int32_t count = 0;
  for (int32_t i = 0; i < points; ++i) labels[i] = labels[i] < 0 ? -1 : count++;
  return count;
}

bool is_stencil(const Compressed& strong) {
  constexpr int kSamples = 256;
  if (strong.rows < kSamples) return false;
  int regular = 0;
  for (int i = 1; i <= kSamples; ++i) {
    // Multiples of the golden ratio fall in step with no grid.
    const int32_t row = 1 + std::fmod(i * std::numbers::phi, 1) * (strong.rows - 1);
    const auto mine = row_of(strong, row);
    const auto follows = [](int32_t column, int32_t above) { return column == above + 1; };
    const auto is_mutual = [&](int32_t j) {
      return std::ranges::binary_search(row_of(strong, j), row);
    };
    regular += std::ranges::equal(mine, row_of(strong, row - 1), follows) &&
               std::ranges::all_of(mine, is_mutual);
  }
  return regular >= 0.9 * kSamples;
}

int32_t split_in_order(const Compressed& strong, int32_t* labels) {
  int32_t count = 0;
  for (int32_t i = 0; i < strong.rows; ++i) {
    bool is_fine = row_of(strong, i).empty();
    for (int32_t j : row_of(strong, i)) is_fine |= j < i && labels[j] >= 0;
    labels[i] = is_fine ? -1 : count++;
  }
  return count;
}

void interpolation_candidates(
    const Compressed& strong, const int32_t* labels, int64_t enough, const NewRows& out) {
  const auto append = [&](int32_t row, std::vector<uint8_t>& marks, Indices& found) {
    if (labels[row] >= 0) return found.push_back(row);
    constexpr uint8_t kNeighbor = 1, kDistant = 2;
    marks.resize(strong.rows);
    const int64_t first = found.size();
    const auto add_coarse = [&](int32_t point, uint8_t mark) {
      const auto is_new = [&](int32_t p) {
        return (labels[strong.indices[p]] >= 0) & (marks[strong.indices[p]] == 0);
      };
      for_entries_where(strong, point, is_new, [&](int32_t p) {
        if (mark == kDistant && std::ssize(found) - first >= enough) return;
        marks[found.emplace_back(strong.indices[p])] = mark;
      });
    };
    add_coarse(row, kNeighbor);
    // A fine neighbour that shares no coarse point with this one brings its own.
    const auto is_fine = [&](int32_t p) { return labels[strong.indices[p]] < 0; };
    for_entries_where(strong, row, is_fine, [&](int32_t p) {
      const auto others = row_of(strong, strong.indices[p]);
      if (others.size() > kLongestNeighbor || std::ssize(found) - first >= enough) return;
      uint8_t seen = 0;
      for (int32_t j : others) seen |= marks[j];
      if (!(seen & kNeighbor)) add_coarse(strong.indices[p], kDistant);
    });
    const std::span mine = std::span(found).subspan(first);
    for (int32_t j : mine) marks[j] = 0;
    if (!std::ranges::is_sorted(mine)) std::ranges::sort(mine);
  };
  build_rows<std::vector<uint8_t>>(strong.rows, 4.0 * strong.size, out, append);
}

template <class T>
bool keep_largest_weights(
    const Compressed& a, const T* values, const Compressed& candidates, int32_t most,
    const NewRows& out) {
  const auto is_long = [&](int32_t start, int32_t stop) { return stop - start > most; };
  const int32_t* const end = candidates.indptr + a.rows + 1;
  if (std::adjacent_find(candidates.indptr, end, is_long) == end) return false;

  const std::unique_ptr<T[]> direct(new T[candidates.size]), weights(new T[candidates.size]);
  interpolation_weights(a, values, candidates, most + 1, direct.get(), weights.get());
  build_rows<Nothing>(a.rows, candidates.size, out, [&](int32_t row, Nothing&, Indices& kept) {
    const auto all = row_of(candidates, row);
    if (std::ssize(all) <= most) return void(kept.insert(kept.end(), all.begin(), all.end()));
    // A chosen weight is marked with the lowest number.
    T* const mine = weights.get() + candidates.indptr[row];
    for (int32_t taken = 0; taken < most; ++taken) {
      T* const best = std::max_element(mine, mine + all.size());
      if (!(*best > 0)) break;
      *best = -INFINITY;
    }
    for (size_t s = 0; s < all.size(); ++s) {
      if (mine[s] == -INFINITY) kept.push_back(all[s]);
    }
  });
  return true;
}

template <class T>
void strong_couplings(
    const Compressed& a, const T* values, int32_t block_size, const NewRows& out) {
  // Of the strongest coupling in the row. The corners of a brick element pass.
  constexpr double kStrong = 0.15;
  struct Workspace {
    std::vector<double> squares;  // of each block of the matrix, scaled to a unit diagonal
    Indices found;
  };
  std::vector<double> scales(a.rows);
  parallel_ranges(a.rows, 1 + a.size / (a.rows + 1.0), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const double diagonal = std::abs(element_of(a, values, row, row));
      scales[row] = diagonal > 0 ? 1 / diagonal : 0;
    }
  });
  const int32_t nodes = a.rows / block_size;
  build_rows<Workspace>(nodes, a.size, out, [&](int32_t node, Workspace& w, Indices& kept) {
    w.squares.resize(nodes);
    w.found.clear();
    for (int32_t row = node * block_size; row < (node + 1) * block_size; ++row) {
      for (int32_t p = a.indptr[row]; p < a.indptr[row + 1]; ++p) {
        const int32_t column = a.indices[p], other = column / block_size;
        const double value = values[p], square = value * scales[row] * (value * scales[column]);
        if (other == node || !(square > 0)) continue;
        if (w.squares[other] == 0) w.found.push_back(other);
        w.squares[other] += square;
      }
    }
    if (!w.found.empty()) {
      const auto square_of = [&](int32_t other) { return w.squares[other]; };
      std::iter_swap(w.found.begin(), std::ranges::max_element(w.found, {}, square_of));
      const double least = kStrong * kStrong * square_of(w.found[0]);
      for (int32_t other : w.found) {
        if (std::exchange(w.squares[other], 0) >= least) kept.push_back(other);
      }
    }
    kept.push_back(node);
  });
}

int32_t aggregate_nodes(const Compressed& couplings, int32_t* labels) {
  std::fill_n(labels, couplings.rows, -1);
  int32_t count = 0;
  const auto is_taken = [&](int32_t node) { return labels[node] >= 0; };
  for (int32_t node = 0; node < couplings.rows; ++node) {
    const auto members = row_of(couplings, node);
    if (is_taken(node) || members.size() < 2 || std::ranges::any_of(members, is_taken)) continue;
    for (int32_t member : members) labels[member] = count;
    ++count;
  }
  // The rest join a neighbour's aggregate. They are marked below -1 meanwhile, so no chains form.
  for (int32_t node = 0; node < couplings.rows; ++node) {
    if (is_taken(node)) continue;
    const auto members = row_of(couplings, node);
    const auto found = std::ranges::find_if(members, is_taken);
    if (found != members.end()) labels[node] = -2 - labels[*found];
  }
  for (int32_t& label : std::span(labels, couplings.rows)) label = label < -1 ? -2 - label : label;
  return count;
}

#define INSTANTIATE(T)                                                            \
  template void strong_dependencies(const Compressed&, const T*, const NewRows&); \
  template bool keep_largest_weights(                                             \
      const Compressed&, const T*, const Compressed&, int32_t, const NewRows&);   \
  template void strong_couplings(const Compressed&, const T*, int32_t, const NewRows&);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace sparse::cpu
