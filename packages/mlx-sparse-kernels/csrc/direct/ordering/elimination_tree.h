// What eliminating a graph's vertices in some order would cost, without doing it.
#pragma once

#include "direct/ordering/graph.h"

namespace sparse::direct {

// Step k eliminates vertex order[k]. The other members are indexed by step.
struct EliminationTree {
  Indices order;
  Indices parents;  // a later step, or -1
  Indices borders;  // the weight of the later vertices that this one is then joined to
  double work = 0;  // the multiply-adds of a Cholesky factorization
};

// The multiply-adds to eliminate this many joined unknowns, which are all joined to `border`
// others.
inline double elimination_work(double pivots, double border) {
  return pivots * (border * (border + pivots) + pivots * pivots / 3) / 2;
}

// The tree of this order, rearranged so that each subtree is a run of steps. The fill is the same.
EliminationTree elimination_tree(const Graph&, const Indices& order);

// The nodes of a forest, each just after its descendants. Parents have the higher numbers.
Indices postorder(const Indices& parents);

}  // namespace sparse::direct
