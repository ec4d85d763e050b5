#include "direct/ordering/graph.h"

#include <algorithm>
#include <limits>
#include <new>
#include <numeric>

namespace sparse::solvers {

Graph symmetric_graph(const Columns& a, const Indices& columns) {
  const int32_t n = a.size();
  const auto column = [&](int32_t k) {
    const int32_t j = columns.empty() ? k : columns[k];
    return std::span(a.rows.data() + a.starts[j], a.rows.data() + a.starts[j + 1]);
  };
  Indices ends(n + 1), transposed(a.entries());
  for (int32_t i : a.rows) ++ends[i + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (int32_t k = 0; k < n; ++k) {
    for (int32_t i : column(k)) transposed[ends[i]++] = k;
  }

  Graph graph;
  graph.starts.reserve(n + 1);
  graph.adjacent.reserve(a.entries());
  Indices both(n);
  for (int32_t k = 0, begin = 0; k < n; begin = ends[k++]) {
    const std::span row(transposed.data() + begin, transposed.data() + ends[k]);
    const auto end = std::ranges::set_union(column(k), row, both.begin()).out;
    graph.adjacent.insert(graph.adjacent.end(), both.begin(), std::remove(both.begin(), end, k));
    if (graph.adjacent.size() > std::numeric_limits<int32_t>::max()) throw std::bad_alloc();
    graph.starts.push_back(graph.adjacent.size());
  }
  return graph;
}

Graph subgraph(const Graph& graph, std::span<const int32_t> vertices, const Indices& place) {
  int64_t most = 0;
  for (int32_t vertex : vertices) most += graph.degree(vertex);
  Graph part;
  part.starts.reserve(vertices.size() + 1);
  part.adjacent.resize(most);
  int32_t used = 0;
  for (int32_t vertex : vertices) {
    for (int32_t other : graph.neighbours(vertex)) {
      part.adjacent[used] = place[other];
      used += place[other] >= 0;
    }
    part.starts.push_back(used);
  }
  part.adjacent.resize(used);
  return part;
}

Indices identity(int32_t size) {
  Indices order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Indices inverse_of(const Indices& permutation) {
  Indices inverse(permutation.size());
  for (size_t k = 0; k < permutation.size(); ++k) inverse[permutation[k]] = k;
  return inverse;
}

}  // namespace sparse::solvers
