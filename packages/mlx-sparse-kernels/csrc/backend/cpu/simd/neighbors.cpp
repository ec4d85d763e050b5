// Searches of a PointTree, which take all children of a node, or all points of a leaf, at once.
//
// The distance to a box is summed with the same operations as that to a point. Rounding is
// monotonic, so it never exceeds the distance to a point inside, and pruning is exact.
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/neighbor_kernels.h"
#include "backend/cpu/simd/vector.h"

namespace sparse::cpu {
namespace {

constexpr int N = kLanes<double>;
using Reals = Vec<double, N>;
using Words = Vec<int64_t, N>;
using LaneNumbers = std::make_integer_sequence<int, N>;

// Never fused with the sum that follows, so that every machine finds the same ties.
ALWAYS_INLINE Reals square(Reals x) {
  Reals product = x * x;
#if defined(__x86_64__)
  asm("" : "+v"(product));
#else
  asm("" : "+w"(product));
#endif
  return product;
}

template <class A, class B>
ALWAYS_INLINE auto precedes(A distance, A row, B other_distance, B other_row) {
  return (distance < other_distance) | ((distance == other_distance) & (row < other_row));
}

// A bit for each lane that precedes the bound.
ALWAYS_INLINE uint64_t bits_before(Reals distance, Reals row, Neighbor bound) {
#if defined(__AVX512F__)
  const __m512d limit = _mm512_set1_pd(bound.distance);
  const __mmask8 lower = _mm512_cmp_pd_mask(row, _mm512_set1_pd(bound.row), _CMP_LT_OQ);
  return _mm512_cmp_pd_mask(distance, limit, _CMP_LT_OQ) |
         _mm512_mask_cmp_pd_mask(lower, distance, limit, _CMP_EQ_OQ);
#else
  const Words mask = bits_as<Words>(precedes(distance, row, bound.distance, bound.row));
#if defined(__AVX2__)
  return _mm256_movemask_pd(bits_as<__m256d>(mask));
#else
  return (mask[0] & 1) | (mask[1] & 2);
#endif
#endif
}

// Squared distances, to points or to boxes, and their rows or lowest rows.
template <int Size>
struct Distances {
  ALWAYS_INLINE uint64_t before(Neighbor bound) const {
    uint64_t bits = 0;
    UNROLLED
    for (int v = 0; v < Size / N; ++v) {
      bits |= bits_before(load<N>(to + v * N), load<N>(rows + v * N), bound) << (v * N);
    }
    return bits;
  }

  alignas(kVectorBytes) double to[Size];
  const double* rows;
};

// A node, or a leaf if `span` is less than kLeafPoints.
struct Subtree {
  int64_t node, begin, count, span;

  bool is_leaf() const { return span < kLeafPoints; }
  Subtree child(int i) const {
    const int64_t skipped = i * span;
    return {
        node + 1 + i * nodes_in(span), begin + skipped, lesser(span, count - skipped),
        span / kChildren};
  }
};

Subtree root_of(const PointTree& tree) {
  return {0, 0, tree.count, tree.span};
}

ALWAYS_INLINE void measure(
    const PointTree& tree, const Subtree& leaf, const double* query, Distances<kLeafPoints>& out) {
  const double* run = tree.leaves + leaf.begin * (tree.axes + int64_t{1});
  Reals sums[kLeafPoints / N] = {};
  for (int32_t axis = 0; axis < tree.axes; ++axis, run += leaf.count) {
    UNROLLED
    for (int v = 0; v < kLeafPoints / N; ++v) sums[v] += square(load<N>(run + v * N) - query[axis]);
  }
  UNROLLED
  for (int v = 0; v < kLeafPoints / N; ++v) store<N>(out.to + v * N, sums[v]);
  out.rows = run;
}

ALWAYS_INLINE void measure(
    const PointTree& tree, const Subtree& node, const double* query, Distances<kChildren>& out) {
  const double* run = tree.nodes + node.node * node_size(tree.axes);
  Reals sums[kChildren / N] = {};
  for (int32_t axis = 0; axis < tree.axes; ++axis, run += 2 * kChildren) {
    UNROLLED
    for (int v = 0; v < kChildren / N; ++v) {
      const Reals below = load<N>(run + v * N) - query[axis];
      const Reals above = query[axis] - load<N>(run + kChildren + v * N);
      const Reals gap = below > above ? below : above;
      sums[v] += square(gap > 0 ? gap : Reals{});
    }
  }
  UNROLLED
  for (int v = 0; v < kChildren / N; ++v) store<N>(out.to + v * N, sums[v]);
  out.rows = run;
}

// Offers `found` the points that precede its bound, nearer children first. Equal points are split
// by row, so the lowest rows come first and prune the rest.
template <class Found>
struct Search {
  const PointTree& tree;
  const double* query;
  Found& found;

  ALWAYS_INLINE void visit(const Subtree& at) const {
    if (!at.is_leaf()) return visit_children(at);
    Distances<kLeafPoints> points;
    measure(tree, at, query, points);
    const uint64_t bits = points.before(found.bound()) & ((uint64_t{1} << at.count) - 1);
    if (bits) found.add(points, bits);
  }

  void visit_children(const Subtree& at) const {
    Distances<kChildren> boxes;
    measure(tree, at, query, boxes);
    for (uint64_t left = boxes.before(found.bound()); left; left &= boxes.before(found.bound())) {
      int nearest = __builtin_ctzll(left);
      double least = boxes.to[nearest];
      for (uint64_t others = left & (left - 1); others; others &= others - 1) {
        const int other = __builtin_ctzll(others);
        nearest += (other - nearest) & -int{boxes.to[other] < least};
        least = lesser(least, boxes.to[other]);
      }
      left &= ~(uint64_t{1} << nearest);
      visit(at.child(nearest));
    }
  }
};

template <class Found>
ALWAYS_INLINE void search(const PointTree& tree, const double* query, Found& found) {
  Search<Found>{tree, query, found}.visit(root_of(tree));
}

// The last lane of `before`, and then all but the last of `lanes`.
template <int... I>
ALWAYS_INLINE Reals shift_in(Reals before, Reals lanes, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(before, lanes, (I + N - 1)...);
}

class SortedList {
 public:
  SortedList(double limit, int32_t k) : k_(k) {
    for (int32_t i = 0; i < k; i += N) {
      store<N>(distances_ + i, Reals{} + limit);
      store<N>(rows_ + i, Reals{} + kNoRow);
    }
  }

  Neighbor operator[](int32_t i) const { return {distances_[i], rows_[i]}; }
  Neighbor bound() const { return (*this)[k_ - 1]; }

  // No branch depends on where a point belongs. One that is too far falls off the end.
  ALWAYS_INLINE void add(const Distances<kLeafPoints>& points, uint64_t bits) {
    for (; bits; bits &= bits - 1) {
      const int point = __builtin_ctzll(bits);
      const Reals distance = points.to[point] - Reals{}, row = points.rows[point] - Reals{};
      Reals carried_distances = distance, carried_rows = row;
      for (int32_t i = 0; i < k_; i += N) {
        const Reals distances = load<N>(distances_ + i), rows = load<N>(rows_ + i);
        const auto moves = precedes(distance, row, distances, rows);
        const Reals later_distances = moves ? distances : distance, later_rows = moves ? rows : row;
        const Reals new_distances = shift_in(carried_distances, later_distances, LaneNumbers{});
        const Reals new_rows = shift_in(carried_rows, later_rows, LaneNumbers{});
        store<N>(distances_ + i, moves ? new_distances : distances);
        store<N>(rows_ + i, moves ? new_rows : rows);
        carried_distances = later_distances, carried_rows = later_rows;
      }
    }
  }

 private:
  alignas(kVectorBytes) double distances_[kFewNeighbors], rows_[kFewNeighbors];
  int32_t k_;
};

void find_few(const PointTree& tree, const double* query, double limit, int32_t k, Neighbor* out) {
  SortedList list(limit, k);
  search(tree, query, list);
  for (int32_t i = 0; i < k; ++i) out[i] = list[i];
}

void find_many(const PointTree& tree, const double* query, Candidates& candidates) {
  struct {
    Candidates& all;

    Neighbor bound() const { return all.bound; }
    void add(const Distances<kLeafPoints>& points, uint64_t bits) {
      for (; bits; bits &= bits - 1) {
        const int point = __builtin_ctzll(bits);
        all.items[all.size++] = {points.to[point], points.rows[point]};
      }
      if (all.size >= all.enough) all.reduce(all);
    }
  } found{candidates};
  search(tree, query, found);
}

int64_t count_within(const PointTree& tree, const double* query, double limit, int64_t most) {
  struct {
    double limit;
    int64_t most, count;

    Neighbor bound() const { return {count < most ? limit : -1, kNoRow}; }
    void add(const Distances<kLeafPoints>&, uint64_t bits) { count += __builtin_popcountll(bits); }
  } found{limit, most, 0};
  search(tree, query, found);
  return found.count;
}

// A new point changes only the subtrees whose box is nearer to it than their farthest point is to
// the earlier ones. A chosen point has the distance -1, so that it is never chosen again.
struct Choice {
  const PointTree& tree;
  const double* point;
  int32_t position;
  double* nearest;
  Farthest* farthest;

  static void keep_farther(Farthest& best, const Farthest& other) {
    if (precedes(best.distance, 1.0 * other.row, other.distance, 1.0 * best.row)) best = other;
  }

  Farthest update(const Subtree& at) const {
    Farthest best{-1, 0, 0};
    if (at.is_leaf()) {
      Distances<kLeafPoints> points;
      measure(tree, at, point, points);
      for (int32_t i = 0, place = at.begin; i < at.count; ++i, ++place) {
        nearest[place] = lesser(nearest[place], points.to[i]);
        keep_farther(best, {nearest[place], static_cast<int32_t>(points.rows[i]), place});
      }
      return best;
    }
    Distances<kChildren> boxes;
    measure(tree, at, point, boxes);
    for (int i = 0; i * at.span < at.count; ++i) {
      const Subtree child = at.child(i);
      Farthest& known = farthest[at.node * kChildren + i];
      const bool holds_it = position >= child.begin && position < child.begin + child.count;
      if (holds_it || known.row < 0 || boxes.to[i] < known.distance) known = update(child);
      keep_farther(best, known);
    }
    return best;
  }
};

Farthest choose(
    const PointTree& tree, const double* point, int32_t position, double* nearest,
    Farthest* farthest) {
  nearest[position] = -1;
  return Choice{tree, point, position, nearest, farthest}.update(root_of(tree));
}

constexpr NeighborKernels kTable{find_few, find_many, count_within, choose};

}  // namespace

template <>
const NeighborKernels& compiled_kernels<NeighborKernels, InstructionSet::INSTRUCTION_SET>(
    ValueType) {
  return kTable;
}

}  // namespace sparse::cpu
