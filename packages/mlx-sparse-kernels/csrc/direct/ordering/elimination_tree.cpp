#include "direct/ordering/elimination_tree.h"

#include <utility>

namespace sparse::direct {
namespace {

// Liu (1986).
Indices find_parents(const Graph& graph, const Indices& order) {
  const Indices step = inverse_of(order);
  Indices parents(graph.size(), -1), ancestors(graph.size(), -1);
  for (int32_t k = 0; k < graph.size(); ++k) {
    for (int32_t other : graph.neighbours(order[k])) {
      for (int32_t i = step[other]; i >= 0 && i < k;) {
        const int32_t next = std::exchange(ancestors[i], k);
        if (next < 0) parents[i] = k;
        i = next;
      }
    }
  }
  return parents;
}

// Gilbert, Ng and Peyton (1994). Row i of the factor is a subtree with root i. Its weight is added
// at each of its neighbours below it, and taken away where the paths from two successive ones meet
// and at i. A sum over the descendants of k then counts the rows that hold k.
Indices find_borders(const Graph& graph, const Indices& order, const Indices& parents) {
  const int32_t n = graph.size();
  const Indices step = inverse_of(order);
  Indices ancestors = identity(n), previous(n, -1);
  std::vector<int64_t> sums(n);
  for (int32_t k = 0; k < n; ++k) {
    for (int32_t other : graph.neighbours(order[k])) {
      const int32_t i = step[other];
      if (i < k) continue;
      int32_t meeting = std::exchange(previous[i], k);
      if (meeting < 0) meeting = i;
      while (ancestors[meeting] != meeting) {
        meeting = ancestors[meeting] = ancestors[ancestors[meeting]];
      }
      sums[k] += graph.weight(other);
      sums[meeting] -= graph.weight(other);
    }
    if (parents[k] < 0) continue;
    ancestors[k] = parents[k];
    sums[parents[k]] += sums[k];
  }
  return {sums.begin(), sums.end()};
}

}  // namespace

Indices postorder(const Indices& parents) {
  const int32_t n = parents.size();
  Indices sizes(n, 1), ends(n), order(n);
  for (int32_t k = 0; k < n; ++k) {
    if (parents[k] >= 0) sizes[parents[k]] += sizes[k];
  }
  // Each subtree takes the end of the room that its parent has left.
  for (int32_t k = n - 1, end_of_roots = n; k >= 0; --k) {
    int32_t& end = parents[k] < 0 ? end_of_roots : ends[parents[k]];
    order[ends[k] = end - 1] = k;
    end -= sizes[k];
  }
  return order;
}

EliminationTree elimination_tree(const Graph& graph, const Indices& order) {
  const Indices parents = find_parents(graph, order);
  const Indices steps = postorder(parents), place = inverse_of(steps);
  EliminationTree tree{steps, steps};
  for (int32_t k = 0; k < graph.size(); ++k) {
    tree.order[k] = order[steps[k]];
    tree.parents[k] = parents[steps[k]] < 0 ? -1 : place[parents[steps[k]]];
  }
  tree.borders = find_borders(graph, tree.order, tree.parents);
  for (int32_t k = 0; k < graph.size(); ++k) {
    tree.work += elimination_work(graph.weight(tree.order[k]), tree.borders[k]);
  }
  return tree;
}

}  // namespace sparse::direct
