#include "direct/ordering/graph.h"

#include <algorithm>
#include <limits>
#include <new>
#include <numeric>

namespace sparse::direct {

Rows::Rows(const Columns& a) : starts(a.size() + 1), columns(a.entries()), sources(a.entries()) {
  for (int32_t i : a.rows) ++starts[i + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Indices next = starts;
  for (int32_t j = 0; j < a.size(); ++j) {
    for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) {
      const int32_t q = next[a.rows[p]]++;
      columns[q] = j;
      sources[q] = p;
    }
  }
}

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
    if (!graph.weights.empty()) part.weights.push_back(graph.weights[vertex]);
  }
  part.adjacent.resize(used);
  return part;
}

Indices merge_twins(Graph& graph) {
  const int32_t n = graph.size();
  const auto hash = [](uint64_t vertex) {
    const uint64_t product = (vertex + 1) * 0x9e3779b97f4a7c15;
    return product * (product >> 32);
  };
  std::vector<uint64_t> sums(n);
  for (int32_t vertex = 0; vertex < n; ++vertex) {
    uint64_t sum = hash(vertex);
    for (int32_t other : graph.neighbours(vertex)) sum += hash(other);
    sums[vertex] = sum;
  }
  const auto are_twins = [&](int32_t u, int32_t v) {
    if (sums[u] != sums[v] || graph.degree(u) != graph.degree(v)) return false;
    const int32_t* theirs = graph.neighbours(v).data();
    const int32_t* end = theirs + graph.degree(v);
    for (int32_t other : graph.neighbours(u)) {
      if (other == v) continue;
      if (*theirs == u) ++theirs;
      if (theirs == end || *theirs++ != other) return false;
    }
    return true;
  };
  Indices merged(n, -1), place(n, -1), kept, weights;
  for (int32_t vertex = 0; vertex < n; ++vertex) {
    if (merged[vertex] >= 0) continue;
    merged[vertex] = place[vertex] = kept.size();
    kept.push_back(vertex);
    weights.push_back(1);
    for (int32_t other : graph.neighbours(vertex)) {
      if (other < vertex || !are_twins(vertex, other)) continue;
      merged[other] = merged[vertex];
      ++weights.back();
    }
  }
  if (std::ssize(kept) < n) {
    graph = subgraph(graph, kept, place);
    graph.weights = std::move(weights);
  }
  return merged;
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

}  // namespace sparse::direct
