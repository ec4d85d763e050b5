#include "backend/cpu/structure/neighbors.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

constexpr int64_t kQueriesPerTask = 128;

constexpr auto by_distance_and_row = [](const Neighbor& a, const Neighbor& b) {
  return (a.distance < b.distance) | ((a.distance == b.distance) & (a.row < b.row));
};

void keep_nearest(Candidates& candidates) {
  Neighbor* const last = candidates.items + candidates.wanted - 1;
  std::nth_element(candidates.items, last, candidates.items + candidates.size, by_distance_and_row);
  candidates.size = candidates.wanted;
  candidates.bound = *last;
}

const NeighborKernels& neighbor_kernels() {
  return vector_kernels<NeighborKernels>(ValueType::float64);
}

// Builds the trees, and shares the queries among threads.
class Queries {
 public:
  Queries(const NeighborSearch& search, Scratch& scratch)
      : points_(search.points),
        queries_(search.queries.value_or(search.points)),
        are_points_(!search.queries),
        trees_(search.points, scratch),
        threads_(threads_for(queries_.rows * (200.0 * queries_.axes + 20.0 * search.most))),
        coordinates_(scratch.take_pieces(8.0 * queries_.axes, threads_)) {}

  int threads() const { return threads_; }

  // Calls body(row, its batch's tree, its coordinates, worker), and gives whether the input is
  // finite. If not, every tree is empty.
  template <class Body>
  bool for_each(Body body) {
    const bool finite = points_.is_finite() && (are_points_ || queries_.is_finite());
    if (finite) trees_.build();
    parallel_for(ceil_div(queries_.rows, kQueriesPerTask), threads_, [&](int64_t task, int worker) {
      double* const query = reinterpret_cast<double*>(coordinates_[worker]);
      const int64_t end = std::min<int64_t>(queries_.rows, (task + 1) * kQueriesPerTask);
      PointTree tree{};
      int32_t batch = -1;
      for (int64_t i = task * kQueriesPerTask; i < end; ++i) {
        // In the order of the leaves, successive queries take nearly the same path.
        const int32_t row = finite && are_points_ ? trees_.row_at(i) : i;
        if (queries_.batch_of(row) != batch) tree = trees_.find(batch = queries_.batch_of(row));
        queries_.read(row, query);
        body(row, tree, query, worker);
      }
    });
    return finite;
  }

 private:
  Cloud points_, queries_;
  bool are_points_;
  PointTrees trees_;
  int threads_;
  Pieces coordinates_;
};

// Sorts the nearest k into `out`, and gives how many there are.
int32_t find_nearest(
    const NeighborKernels& kernels, const PointTree& tree, const double* query, double limit,
    int32_t k, Neighbor* out) {
  if (k == 0) return 0;
  if (k <= kFewNeighbors) {
    kernels.find_few(tree, query, limit, k, out);
    while (k > 0 && out[k - 1].row == kNoRow) --k;
    return k;
  }
  Candidates candidates{out, 0, k + k / int64_t{2}, {limit, kNoRow}, k, keep_nearest};
  kernels.find_many(tree, query, candidates);
  if (candidates.size > k) keep_nearest(candidates);
  std::sort(out, out + candidates.size, by_distance_and_row);
  return candidates.size;
}

template <class T>
Task plan_nearest_as(
    const NeighborSearch& search, const int32_t* offsets, int32_t* rows, T* distances,
    Scratch& scratch) {
  Queries queries(search, scratch);
  const double room = 1.5 * std::min(search.most, search.points.rows) + kLeafPoints;
  const Pieces lists = scratch.take_pieces(room * sizeof(Neighbor), queries.threads());
  return [=, &kernels = neighbor_kernels()]() mutable {
    const auto slot_of = [&](int64_t row) { return offsets ? offsets[row] : row * search.most; };
    const bool finite =
        queries.for_each([&](int32_t row, const PointTree& tree, const double* query, int worker) {
          Neighbor* const list = reinterpret_cast<Neighbor*>(lists[worker]);
          const int64_t first = slot_of(row), slots = slot_of(row + int64_t{1}) - first;
          const int32_t k = std::min<int64_t>(slots, tree.count);
          const int32_t found = find_nearest(kernels, tree, query, search.limit, k, list);
          for (int32_t i = 0; i < found; ++i) {
            rows[first + i] = list[i].row, distances[first + i] = list[i].distance;
          }
          for (int64_t i = first + found; i < first + slots; ++i)
            rows[i] = -1, distances[i] = INFINITY;
        });
    if (!finite) std::fill_n(distances, slot_of(search.queries.value_or(search.points).rows), NAN);
  };
}

}  // namespace

Task plan_nearest(
    const NeighborSearch& search, const int32_t* offsets, int32_t* rows, void* distances,
    Scratch& scratch) {
  return search.points.is_double
             ? plan_nearest_as(search, offsets, rows, static_cast<double*>(distances), scratch)
             : plan_nearest_as(search, offsets, rows, static_cast<float*>(distances), scratch);
}

Task plan_count_within(const NeighborSearch& search, int32_t* counts, Scratch& scratch) {
  return [=, queries = Queries(search, scratch), &kernels = neighbor_kernels()]() mutable {
    std::atomic<int64_t> total{0};
    queries.for_each([&](int32_t row, const PointTree& tree, const double* query, int) {
      const bool skip = tree.count == 0 || total.load(std::memory_order_relaxed) > INT32_MAX;
      const int64_t count = skip ? 0 : kernels.count_within(tree, query, search.limit, search.most);
      counts[row] = std::min<int64_t>(count, search.most);
      // Small counts cost little, so threads need not contend to add them.
      if (counts[row] > 1024) total.fetch_add(counts[row], std::memory_order_relaxed);
    });
  };
}

Task plan_farthest(
    const Cloud& cloud, int32_t batches, int32_t samples, int32_t* rows, Scratch& scratch) {
  const int threads = threads_for(100.0 * cloud.rows);
  const int64_t boxes = PointTrees::first_node(cloud.rows) * kChildren;
  auto* const nearest = reinterpret_cast<double*>(scratch.take(8.0 * cloud.rows));
  auto* const farthest = reinterpret_cast<Farthest*>(scratch.take(1.0 * boxes * sizeof(Farthest)));
  const Pieces coordinates = scratch.take_pieces(8.0 * cloud.axes, threads);
  return [=, trees = PointTrees(cloud, scratch), &kernels = neighbor_kernels()]() mutable {
    std::fill_n(rows, int64_t{batches} * samples, -1);
    if (!cloud.is_finite()) return;
    trees.build();
    std::fill_n(nearest, cloud.rows, INFINITY);
    std::fill_n(farthest, boxes, Farthest{0, -1, 0});
    parallel_for(trees.size(), threads, [&](int64_t number, int worker) {
      const PointTree tree = trees[number];
      const int32_t first = trees.first_position(number), batch = trees.batch_of(number);
      if (batch >= batches) return;
      double* const point = reinterpret_cast<double*>(coordinates[worker]);
      Farthest* const known = farthest + PointTrees::first_node(first) * kChildren;
      int32_t position = 0;
      for (int32_t i = 1; i < tree.count; ++i) {
        if (trees.row_at(first + i) < trees.row_at(first + position)) position = i;
      }
      for (int32_t i = 0; i < std::min(samples, tree.count); ++i) {
        cloud.read(rows[int64_t{batch} * samples + i] = trees.row_at(first + position), point);
        position = kernels.choose(tree, point, position, nearest + first, known).position;
      }
    });
  };
}

}  // namespace sparse::cpu
