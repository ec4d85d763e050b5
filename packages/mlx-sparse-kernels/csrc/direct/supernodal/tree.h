// The assembly tree: which unknowns are eliminated together, and what each such front touches.
#pragma once

#include <span>

#include "direct/base/backend.h"

namespace sparse::direct {

// A front as it is if no pivot is delayed. Its children come before it, and each subtree is a run.
struct Node {
  int32_t first, pivots;  // its own unknowns
  int32_t border;         // how many later ones it updates
  int32_t parent = -1, first_child = -1, next_sibling = -1;
  int64_t border_start = 0;
  int64_t entries_before = 0;  // in one triangle of the factors
};

// Consecutive nodes.
struct Run {
  int32_t begin, end;
};

// The runs of one stage need only earlier stages. The first has whole subtrees, longest first, and
// the others single nodes.
using Stages = std::vector<std::vector<Run>>;

struct AssemblyTree {
  // For the matrix whose column k is column `matched[k]` of A, or A itself if that is empty.
  AssemblyTree(const Columns& a, const Indices& matched);

  std::span<const int32_t> border(const Node& node) const {
    return {borders.data() + node.border_start, static_cast<size_t>(node.border)};
  }
  // Where each unknown of the border is in the parent's front.
  const int32_t* places(const Node& node) const { return parent_places.data() + node.border_start; }

  int64_t entries_before(int32_t node) const {
    return node < std::ssize(nodes) ? nodes[node].entries_before : entries;
  }

  // Divides the factorization, or else a solve, among threads.
  Stages stages(int threads, bool factoring) const;

  Indices lines[2];     // the row and the column of A that each unknown is
  Indices unknowns[2];  // their inverses
  std::vector<Node> nodes;
  Indices borders, parent_places;
  double refused =
      0;  // bytes that the factors need and the machine lacked; then there are no borders

  // For one triangle: the multiply-adds, the size of the factor, and the most updates held at once.
  double work = 0;
  int64_t entries = 0, held_updates = 0;
};

}  // namespace sparse::direct
