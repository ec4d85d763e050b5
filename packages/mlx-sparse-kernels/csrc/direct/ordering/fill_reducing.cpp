#include "direct/ordering/fill_reducing.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/base/memory.h"
#include "direct/ordering/minimum_degree.h"

namespace sparse::direct {
namespace {

// Parts with at most this many unknowns are ordered by minimum degree.
constexpr int32_t kLeafSize = 1200;

// Dissection is tried if minimum degree leaves this many multiply-adds for each edge and level.
constexpr double kWorkToDissect = 1000;

// A separator this large, and this large a share of its part, shows a graph that does not come
// apart. Dissecting on would only delay the news that its factors do not fit.
constexpr double kHopelessSize = 16384, kHopelessShare = 0.125;

// From metis.h, for 32-bit indices.
constexpr int kOptions = 40, kOptionIterations = 7, kOptionImbalance = 18, kMetisOk = 1;
using FindSeparator =
    int(int32_t* size, const int32_t* starts, const int32_t* adjacent, const int32_t* weights,
        int32_t* options, int32_t* separator_size, int32_t* sides);
std::atomic<FindSeparator*> find_separator{nullptr};

// 0 or 1 for each vertex, and 2 for those between the two sides. Empty if METIS cannot be used.
//
// METIS_NodeND would replace the handlers of SIGTERM and SIGABRT, which this entry point does not.
// It still seeds and draws from rand(), so calls take turns. And it aborts if memory is refused.
Indices bisect(const Graph& graph) {
  int32_t size = graph.size(), separator_size = 0;
  Indices sides(size);
  std::array<int32_t, kOptions> options;
  options.fill(-1);
  // More passes of refinement take half as long again, and barely shrink the separator.
  options[kOptionIterations] = 1;
  // In thousandths. On 3D meshes, the smaller separators are worth the uneven sides.
  options[kOptionImbalance] = 450;

  static std::mutex& mutex = *new std::mutex;
  std::lock_guard lock(mutex);
  const double edges = graph.adjacent.size();
  if (edges > 0x1p29 || !can_allocate(128 * edges + 512.0 * size + 0x1p22)) return {};
  // With glibc, this keeps the program's own sequence of rand() going.
  alignas(int32_t) static char state[128];
  char* const programs_state = initstate(1, state, sizeof(state));
  const int outcome = find_separator.load()(
      &size, graph.starts.data(), graph.adjacent.data(),
      graph.weights.empty() ? nullptr : graph.weights.data(), options.data(), &separator_size,
      sides.data());
  setstate(programs_state);
  return outcome == kMetisOk ? sides : Indices();
}

int64_t total_weight(const Graph& graph) {
  int64_t total = 0;
  for (int32_t vertex = 0; vertex < graph.size(); ++vertex) total += graph.weight(vertex);
  return total;
}

bool is_hopeless(const Graph& graph, const Indices& sides) {
  double separator = 0;
  for (int32_t vertex = 0; vertex < std::ssize(sides); ++vertex) {
    if (sides[vertex] == 2) separator += graph.weight(vertex);
  }
  return separator > std::max(kHopelessSize, kHopelessShare * total_weight(graph));
}

// Some vertices, which take the places of the order from `first` on.
struct Part {
  Graph graph;
  Indices vertices;
  int32_t first;
};

class Dissection {
 public:
  Dissection(const Graph& graph, std::atomic<bool>& wanted)
      : order_(graph.size()), wanted_(wanted) {
    // A vertex with very many neighbours would be in the first separator anyway.
    const double dense = std::max(16.0, 10 * std::sqrt(graph.size()));
    Indices sides(graph.size());
    for (int32_t vertex = 0; vertex < graph.size(); ++vertex) {
      sides[vertex] = graph.degree(vertex) > dense ? 2 : 0;
    }
    split(graph, identity(graph.size()), 0, sides);
    while (!pending_.empty() && wanted_) {
      Part part = std::move(pending_.back());
      pending_.pop_back();
      const bool large = total_weight(part.graph) > kLeafSize && part.graph.size() > 64 &&
                         std::ssize(part.graph.adjacent) > 2 * part.graph.size();
      sides = large ? bisect(part.graph) : Indices();
      if (is_hopeless(part.graph, sides)) {
        wanted_ = false;
      } else if (std::ranges::count(sides, 0) && std::ranges::count(sides, 1)) {
        split(part.graph, part.vertices, part.first, sides);
      } else {
        leaves_.push_back(std::move(part));
      }
    }
  }

  Indices finish() && {
    cpu::parallel_for(leaves_.size(), cpu::thread_count(), [&](int64_t index, int) {
      int32_t place = leaves_[index].first;
      for (int32_t vertex : minimum_degree_order(leaves_[index].graph)) {
        order_[place++] = leaves_[index].vertices[vertex];
      }
    });
    return std::move(order_);
  }

 private:
  void split(const Graph& graph, const Indices& vertices, int32_t first, const Indices& sides) {
    for (int side = 0; side < 3; ++side) {
      Indices members, place(graph.size(), -1);
      for (int32_t vertex = 0; vertex < graph.size(); ++vertex) {
        if (sides[vertex] != side) continue;
        place[vertex] = members.size();
        members.push_back(vertex);
      }
      Graph part = side < 2 ? subgraph(graph, members, place) : Graph();
      for (int32_t& vertex : members) vertex = vertices[vertex];
      if (side == 2) std::ranges::copy(members, order_.begin() + first);
      if (side < 2) pending_.push_back({std::move(part), members, first});
      first += members.size();
    }
  }

  Indices order_;
  std::atomic<bool>& wanted_;
  std::vector<Part> pending_, leaves_;
};

}  // namespace

void bind_metis(const Library& library) {
  FindSeparator* function;
  library.bind(function, "METIS_ComputeVertexSeparator");
  find_separator = function;
}

EliminationTree fill_reducing_order(const Graph& graph) {
  const double levels = std::log2(total_weight(graph) / double{kLeafSize});
  std::atomic<bool> wanted = levels > 0 && find_separator;
  EliminationTree by_degree;
  std::optional<Dissection> dissection;
  // A second thread starts to dissect at once, and stops when that proves needless.
  cpu::parallel_for(2, levels > 3 ? cpu::thread_count() : 1, [&](int64_t task, int) {
    if (task == 0) {
      by_degree = elimination_tree(graph, minimum_degree_order(graph));
      const double edges = graph.size() + graph.adjacent.size();
      if (by_degree.work < kWorkToDissect * edges * std::max(1.0, levels)) wanted = false;
    } else if (wanted) {
      dissection.emplace(graph, wanted);
    }
  });
  if (!wanted) return by_degree;
  EliminationTree dissected = elimination_tree(graph, std::move(*dissection).finish());
  return std::move(dissected.work < by_degree.work ? dissected : by_degree);
}

}  // namespace sparse::direct
