#include "direct/supernodal/tree.h"

#include <numeric>
#include <utility>

#include "direct/dense/eliminate.h"
#include "direct/ordering/fill_reducing.h"

namespace sparse::direct {
namespace {

// The time of a front as so many multiply-adds: for being one, and for each entry that it stores.
constexpr double kCostOfFront = 1e4, kCostOfEntry = 40, kCostOfZero = 200;

// A front with at most this many explicit zeros costs less than two.
constexpr double kFreeZeros = 40;

double update_size(const Node& node) {
  return trapezoid_size(node.border, node.border);
}

// For each step, the last step of its front. A child joins its parent if the zeros that this stores
// cost less than passing its update on.
Indices amalgamate(const Graph& graph, const EliminationTree& tree) {
  const int32_t n = graph.size();
  Indices last = identity(n), pivots(n), first_child(n, -1), next_sibling(n), children;
  std::vector<double> zeros(n);
  for (int32_t k = 0; k < n; ++k) {
    pivots[k] = graph.weight(tree.order[k]);
    children.clear();
    for (int32_t c = first_child[k]; c >= 0; c = next_sibling[c]) children.push_back(c);
    std::ranges::sort(
        children, std::greater(), [&](int32_t c) { return std::pair(tree.borders[c], c); });
    for (int32_t child : children) {
      const double size = pivots[k] + tree.borders[k], border = tree.borders[child];
      const double added = pivots[child] * (size - border), all = zeros[k] + zeros[child] + added;
      const bool cheaper = added * (kCostOfZero + size) <= kCostOfEntry * border * border / 2;
      const double entries = trapezoid_size(size + pivots[child], pivots[k] + pivots[child]);
      if (added > 0 && all > kFreeZeros && !(cheaper && all < entries / 4)) continue;
      last[child] = k;
      pivots[k] += pivots[child];
      zeros[k] = all;
    }
    if (tree.parents[k] >= 0) next_sibling[k] = std::exchange(first_child[tree.parents[k]], k);
  }
  for (int32_t k = n - 1; k >= 0; --k) last[k] = last[last[k]];
  return last;
}

// A node holds the updates of all its children at once. Where those far outweigh it, as under a few
// dense rows, runs of them get a node without pivots that adds them up. Returns each node's number.
Indices group_children(std::vector<Node>& nodes) {
  const int32_t count = nodes.size();
  std::vector<double> totals(count), pending(count);
  for (const Node& node : nodes) {
    if (node.parent >= 0) totals[node.parent] += update_size(node);
  }
  std::vector<Node> grouped;
  grouped.reserve(count);
  Indices numbers(count), waiting(count, -1);
  // Adopts the children that wait, which are linked through `next_sibling` meanwhile.
  const auto add = [&](Node node, int32_t adopting) {
    for (int32_t c = std::exchange(waiting[adopting], -1); c >= 0; c = grouped[c].next_sibling) {
      grouped[c].parent = -2 - std::ssize(grouped);
    }
    grouped.push_back(node);
  };
  for (int32_t index = 0; index < count; ++index) {
    const Node& node = nodes[index];
    numbers[index] = grouped.size();
    add(node, index);
    if (node.parent < 0) continue;
    grouped.back().next_sibling = std::exchange(waiting[node.parent], numbers[index]);
    const int32_t size = nodes[node.parent].pivots + nodes[node.parent].border;
    const double own = trapezoid_size(size, size) + 1e4, total = totals[node.parent];
    if (total > 16 * own && (pending[node.parent] += update_size(node)) > std::sqrt(total * own)) {
      add({node.first + node.pivots, 0, size, node.parent}, node.parent);
      pending[node.parent] = 0;
    }
  }
  for (Node& node : grouped) {
    if (node.parent != -1) node.parent = node.parent < 0 ? -2 - node.parent : numbers[node.parent];
    node.next_sibling = -1;
  }
  nodes = std::move(grouped);
  return numbers;
}

}  // namespace

AssemblyTree::AssemblyTree(const Columns& a, const Indices& matched) {
  Graph graph = symmetric_graph(a, matched);
  const Indices vertices = merge_twins(graph);
  const EliminationTree tree = fill_reducing_order(graph);
  const int32_t n = graph.size();

  // The fronts, in the order of their last steps.
  const Indices last = amalgamate(graph, tree);
  Indices node_of(n);
  for (int32_t k = 0; k < n; ++k) {
    if (last[k] != k) continue;
    node_of[tree.order[k]] = nodes.size();
    nodes.push_back({0, 0, tree.borders[k], tree.parents[k]});
  }
  Indices ends(nodes.size() + 1);
  for (int32_t k = 0; k < n; ++k) {
    const int32_t vertex = tree.order[k], index = node_of[vertex] = node_of[tree.order[last[k]]];
    nodes[index].pivots += graph.weight(vertex);
    ++ends[index + 1];
  }
  for (int32_t first = 0; Node& node : nodes) {
    node.first = std::exchange(first, first + node.pivots);
    if (node.parent >= 0) node.parent = node_of[tree.order[node.parent]];
  }

  // The unknowns, front by front.
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  Indices order(n), firsts(n);
  for (int32_t vertex : tree.order) order[ends[node_of[vertex]]++] = vertex;
  for (int32_t first = 0; int32_t vertex : order) {
    firsts[vertex] = std::exchange(first, first + graph.weight(vertex));
  }
  Indices next = firsts;
  for (int32_t vertex : vertices) unknowns[0].push_back(next[vertex]++);
  lines[0] = lines[1] = inverse_of(unknowns[0]);
  if (!matched.empty()) {
    for (int32_t& line : lines[1]) line = matched[line];
  }
  unknowns[1] = inverse_of(lines[1]);

  const Indices numbers = group_children(nodes);
  for (int32_t& index : node_of) index = numbers[index];
  int64_t room = 0, held = 0;
  for (int32_t index = std::ssize(nodes) - 1; index >= 0; --index) {
    Node& node = nodes[index];
    if (node.parent >= 0) node.next_sibling = std::exchange(nodes[node.parent].first_child, index);
  }
  for (Node& node : nodes) {
    const int64_t own = trapezoid_size(node.pivots + node.border, node.pivots);
    node.entries_before = std::exchange(entries, entries + own);
    node.border_start = std::exchange(room, room + node.border);
    work += elimination_work(node.pivots, node.border);
    held_updates = std::max(held_updates, held += update_size(node));
    for (int32_t c = node.first_child; c >= 0; c = nodes[c].next_sibling) {
      held -= update_size(nodes[c]);
    }
  }
  // The borders can be large too, so they are not listed for factors that could never fit.
  const double least = sizeof(double) * (1.0 * entries + held_updates + room);
  if (least > 0x1p26 && !can_allocate(least)) {
    refused = least;
    return;
  }

  // An unknown is in the border of each front on the way from an earlier neighbour's to its own.
  borders.resize(room);
  parent_places.resize(room);
  for (Node& node : nodes) node.border = 0;
  for (int32_t vertex : order) {
    const int32_t own = node_of[vertex], first = firsts[vertex], weight = graph.weight(vertex);
    const auto has_it = [&](const Node& node) {
      return node.border > 0 && borders[node.border_start + node.border - 1] >= first;
    };
    for (int32_t other : graph.neighbours(vertex)) {
      for (int32_t index = node_of[other]; index < own && !has_it(nodes[index]);) {
        Node& node = nodes[index];
        const Node& parent = nodes[index = node.parent];
        const int32_t place = index == own
                                  ? first - parent.first
                                  : parent.pivots + parent.border - (has_it(parent) ? weight : 0);
        for (int32_t i = 0; i < weight; ++i, ++node.border) {
          borders[node.border_start + node.border] = first + i;
          parent_places[node.border_start + node.border] = place + i;
        }
      }
    }
  }
}

Stages AssemblyTree::stages(int threads, bool factoring) const {
  const int32_t count = nodes.size();
  if (threads <= 1) return {{{0, count}}};
  std::vector<double> before(count + 1);
  for (int32_t index = 0; index < count; ++index) {
    const Node& node = nodes[index];
    double cost = kCostOfFront + kCostOfEntry * (entries_before(index + 1) - node.entries_before);
    if (factoring) {
      cost += elimination_work(node.pivots, node.border) + kCostOfEntry * update_size(node);
    }
    before[index + 1] = before[index] + cost;
  }
  const auto cost_of = [&](Run run) { return before[run.end] - before[run.begin]; };
  const double limit = before[count] / (4 * threads);

  Stages result(1);
  Indices begins = identity(count), heights(count, 1);
  for (int32_t index = 0; index < count; ++index) {
    const int32_t parent = nodes[index].parent;
    if (parent >= 0) begins[parent] = std::min(begins[parent], begins[index]);
    if (cost_of({begins[index], index + 1}) <= limit) continue;
    if (heights[index] == std::ssize(result)) result.emplace_back();
    result[heights[index]].push_back({index, index + 1});
    if (parent >= 0) heights[parent] = std::max(heights[parent], heights[index] + 1);
  }
  std::vector<Run>& runs = result[0];
  for (int32_t index = count - 1; index >= 0; --index) {
    const Run run{begins[index], index + 1};
    if (cost_of(run) > limit) continue;
    const bool adjoins = !runs.empty() && runs.back().begin == run.end;
    if (!adjoins || cost_of({run.begin, runs.back().end}) > limit / 4) runs.push_back(run);
    index = runs.back().begin = run.begin;
  }
  std::ranges::sort(runs, std::greater(), cost_of);
  return result;
}

}  // namespace sparse::direct
