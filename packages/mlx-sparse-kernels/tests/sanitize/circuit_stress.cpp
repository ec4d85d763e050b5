// Factors a batch in lanes and solves with it on several threads, for ThreadSanitizer.
#include <cstdio>

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/simd/circuit.h"
#include "direct/circuit/refactored.h"
#include "direct/ordering/minimum_degree.h"

using namespace sparse::direct;

const sparse::cpu::CircuitKernels& sparse::cpu::circuit_kernels(bool complex) {
  return circuit::kKernels[complex];
}

// In place of Eigen's, whose headers are not at hand.
Indices sparse::direct::minimum_degree_order(const Graph& graph) {
  return identity(graph.size());
}

namespace sparse::direct {
Analyze analyze_circuit_lu;
Backends::Backends() : rows{{"none"}, {"circuit-lu", {Method::circuit_lu}, analyze_circuit_lu}} {}
}  // namespace sparse::direct

int main() {
  constexpr int kSize = 300, kMembers = 75, kThreads = 4;
  Columns a;
  for (int j = 0; j < kSize; ++j) {
    for (int i = std::max(0, j - 1); i < std::min(kSize, j + 2); ++i) a.rows.push_back(i);
    a.starts.push_back(a.rows.size());
  }
  const Indices order = identity(a.entries());
  const Analysis analysis(
      {a.starts.data(), a.rows.data(), order.data(), kSize, kSize}, 0, Backends());
  // The small diagonal makes the factors grow, so those members are refined.
  const auto fill = [&](int64_t member, std::vector<double>& values) {
    values.assign(a.entries(), -1);
    for (int j = 0; j < kSize; ++j) values[a.find(j, j)] = member % 16 ? 3 + member : 0.004;
    return values.data();
  };
  std::vector<Factored<double>> members(kMembers);
  const auto batch = Refactored<double>::factor(
      analysis, Method::automatic, {fill, fill}, true, kThreads, members);

  std::atomic<int> right = 0;
  sparse::cpu::parallel_for(2 * kMembers, kThreads, [&](int64_t task, int) {
    std::vector<double> values, x(kSize);
    fill(task % kMembers, values);
    for (int32_t p = 0; p < a.entries(); ++p) x[a.rows[p]] += values[p];
    if (const auto& factors = members[task % kMembers].factors) {
      factors->solve(x.data(), 1, task >= kMembers);
    }
    right += std::ranges::all_of(x, [](double entry) { return std::abs(entry - 1) < 1e-9; });
  });
  if (right == 2 * kMembers) return 0;
  std::fputs("a solution is wrong\n", stderr);
  return 1;
}
