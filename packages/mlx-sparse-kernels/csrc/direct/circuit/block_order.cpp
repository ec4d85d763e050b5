#include "direct/circuit/block_order.h"

#include <numeric>

#include "direct/ordering/elimination_tree.h"
#include "direct/ordering/matching.h"
#include "direct/ordering/minimum_degree.h"

namespace sparse::direct {
namespace {

// A different column for each row, with an entry where the two meet.
Indices matched_columns(const Columns& a) {
  for (int32_t j = 0; j < a.size(); ++j) {
    if (a.find(j, j) < 0) return heaviest_matching(a, std::vector<double>(a.entries(), 1)).columns;
  }
  return identity(a.size());
}

// Tarjan's strongly connected components of the graph that leads from row i to the rows of column
// columns[i]. Returns each row's component, and no edge leads to a later one.
Indices components(const Columns& a, const Indices& columns) {
  struct Visit {
    int32_t row, next, lowest;
  };
  std::vector<Visit> path;
  Indices component(a.size(), -1), depth(a.size(), -1), open;
  int32_t count = 0;
  const auto enter = [&](int32_t row) {
    depth[row] = open.size();
    open.push_back(row);
    path.push_back({row, a.starts[columns[row]], depth[row]});
  };
  for (int32_t root = 0; root < a.size(); ++root) {
    if (depth[root] < 0) enter(root);
    while (!path.empty()) {
      auto [row, next, lowest] = path.back();
      const int32_t end = a.starts[columns[row] + 1];
      for (; next < end && depth[a.rows[next]] >= 0; ++next) {
        if (component[a.rows[next]] < 0) lowest = std::min(lowest, depth[a.rows[next]]);
      }
      if (next < end) {
        path.back() = {row, next + 1, lowest};
        enter(a.rows[next]);
        continue;
      }
      path.pop_back();
      if (lowest < depth[row]) {
        path.back().lowest = std::min(path.back().lowest, lowest);
        continue;
      }
      for (; std::ssize(open) > lowest; open.pop_back()) component[open.back()] = count;
      ++count;
    }
  }
  return component;
}

// The diagonal blocks of A[:, columns].
Columns inside_blocks(const Columns& a, const Indices& columns, const Indices& component) {
  Columns inside{Indices(a.size() + 1), Indices(a.entries())};
  int32_t used = 0;
  for (int32_t k = 0; k < a.size(); ++k) {
    for (int32_t p = a.starts[columns[k]]; p < a.starts[columns[k] + 1]; ++p) {
      inside.rows[used] = a.rows[p];
      used += component[a.rows[p]] == component[k];
    }
    inside.starts[k + 1] = used;
  }
  inside.rows.resize(used);
  return inside;
}

}  // namespace

BlockOrder block_order(const Columns& a) {
  const Indices columns = matched_columns(a), component = components(a, columns);
  const Columns inside = inside_blocks(a, columns, component);
  // No edge joins two blocks, so one ordering serves them all.
  const Graph graph = symmetric_graph(inside);
  const EliminationTree tree = elimination_tree(graph, minimum_degree_order(graph));

  BlockOrder order{Indices(a.size()), Indices(a.size()), Indices(std::ranges::max(component) + 2)};
  for (int32_t block : component) ++order.blocks[block + 1];
  std::partial_sum(order.blocks.begin(), order.blocks.end(), order.blocks.begin());
  Indices next = order.blocks;
  for (int32_t row : tree.order) {
    const int32_t k = next[component[row]]++;
    order.rows[k] = row;
    order.columns[k] = columns[row];
  }
  order.entries = a.entries() - inside.entries();
  for (double border : tree.borders) {
    order.entries += 2 * border + 1;
    order.work += border * border;
  }
  return order;
}

}  // namespace sparse::direct
