// The undirected graph of a square pattern, which orderings work on.
#pragma once

#include <span>

#include "direct/base/backend.h"

namespace sparse::solvers {

// Each edge is listed at both of its ends, and no vertex is its own neighbour.
struct Graph {
  Indices starts{0};
  Indices adjacent;

  int32_t size() const { return static_cast<int32_t>(starts.size()) - 1; }
  int32_t degree(int32_t vertex) const { return starts[vertex + 1] - starts[vertex]; }
  std::span<const int32_t> neighbours(int32_t vertex) const {
    return {adjacent.data() + starts[vertex], adjacent.data() + starts[vertex + 1]};
  }
};

// The graph of B + B^T, where column k of B is column `columns[k]` of A, or B is A if that is
// empty. Neighbours are sorted.
Graph symmetric_graph(const Columns& a, const Indices& columns = {});

// The graph on these vertices, numbered as they are listed. `place` gives each vertex's position in
// the list, and is negative for the others.
Graph subgraph(const Graph&, std::span<const int32_t> vertices, const Indices& place);

Indices identity(int32_t size);
Indices inverse_of(const Indices& permutation);

}  // namespace sparse::solvers
