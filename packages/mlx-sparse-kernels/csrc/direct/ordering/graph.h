// The undirected graph of a square pattern, which orderings work on.
#pragma once

#include <span>

#include "direct/base/backend.h"

namespace sparse::direct {

// A pattern by rows. `sources` are the entries' places in the Columns.
struct Rows {
  explicit Rows(const Columns&);
  Indices starts, columns, sources;
};

// Each edge is listed at both of its ends, and no vertex is its own neighbour.
struct Graph {
  Indices starts{0};
  Indices adjacent;
  Indices weights;  // how many unknowns each vertex stands for; empty if that is one for all

  int32_t size() const { return static_cast<int32_t>(starts.size()) - 1; }
  int32_t degree(int32_t vertex) const { return starts[vertex + 1] - starts[vertex]; }
  int32_t weight(int32_t vertex) const { return weights.empty() ? 1 : weights[vertex]; }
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

// Merges vertices that are joined to each other and to the same others, as the unknowns of one node
// of a mesh are. Returns the vertex that each became. Neighbours must be sorted.
Indices merge_twins(Graph&);

Indices identity(int32_t size);
Indices inverse_of(const Indices& permutation);

}  // namespace sparse::direct
