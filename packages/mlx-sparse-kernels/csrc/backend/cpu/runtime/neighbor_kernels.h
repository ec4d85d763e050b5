// The table of simd/neighbors.cpp, and the tree that it searches.
#pragma once

#include <cstdint>

namespace sparse::cpu {

constexpr int kLeafPoints = 32, kChildren = 8;

// Up to this many neighbors, inserting into a sorted list in vectors is faster than selecting.
constexpr int32_t kFewNeighbors = 96;

// Follows every row. Rows are doubles here, so that they share the lanes of the distances.
constexpr double kNoRow = 0x1p31;

// A k-d tree of one batch's points. Every subtree but the last of its level is full, so it needs no
// pointers: a child of the root holds `span` points, a grandchild span / kChildren, and so on.
struct PointTree {
  // Leaf by leaf: a run of coordinates for each axis, and then a run of rows. kLeafPoints more
  // numbers can be read past the end.
  double* leaves;
  // In preorder, each with runs of kChildren: the low and the high side of the children's boxes
  // along each axis, and then their lowest rows.
  double* nodes;
  int32_t count;
  int32_t axes;
  int64_t span;  // less than kLeafPoints if the tree is one leaf
};

static constexpr int64_t node_size(int64_t axes) {
  return (2 * axes + 1) * kChildren;
}

// The nodes in a full subtree of that many points.
static constexpr int64_t nodes_in(int64_t span) {
  return (span / kLeafPoints - 1) / (kChildren - 1);
}

// Neighbors are ordered by squared distance, and then by row.
struct Neighbor {
  double distance, row;
};

// Unsorted neighbors that precede `bound`.
struct Candidates {
  Neighbor* items;
  int64_t size;
  int64_t enough;  // at this size `reduce` is called; kLeafPoints more items must fit
  Neighbor bound;
  int32_t wanted;
  void (*reduce)(Candidates&);
};

// Of the points in a subtree, the one that is farthest from those chosen so far.
struct Farthest {
  double distance;
  int32_t row;  // -1 until the subtree is first visited
  int32_t position;
};

struct NeighborKernels {
  // The first k <= kFewNeighbors within the squared distance `limit`, padded with kNoRow.
  void (*find_few)(const PointTree&, const double* query, double limit, int32_t k, Neighbor* out);
  void (*find_many)(const PointTree&, const double* query, Candidates&);
  // May stop once it has counted `most`.
  int64_t (*count_within)(const PointTree&, const double* query, double limit, int64_t most);
  // Chooses the point at `position`, whose coordinates are `point`, and gives the next. `nearest`
  // has each point's distance to the chosen ones, and `farthest` has kChildren items for each node.
  Farthest (*choose)(
      const PointTree&, const double* point, int32_t position, double* nearest, Farthest* farthest);
};

}  // namespace sparse::cpu
