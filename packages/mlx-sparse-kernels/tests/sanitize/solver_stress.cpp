// Factors, solves and inverts on several threads, for ThreadSanitizer. The arguments are the paths
// of GKlib and METIS.
#include <cstdio>
#include <thread>

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/simd/dense.h"
#include "direct/ordering/fill_reducing.h"
#include "direct/ordering/minimum_degree.h"
#include "direct/supernodal/factors.h"

using namespace sparse::direct;

const sparse::cpu::DenseKernels& sparse::cpu::dense_kernels() {
  return dense::kKernels;
}

// In place of Eigen's, whose headers are not at hand. This poor order also makes dissection win.
Indices sparse::direct::minimum_degree_order(const Graph& graph) {
  return identity(graph.size());
}

namespace {

constexpr int kSide = 22, kSize = kSide * kSide * kSide;

bool solves(Form form, double diagonal) {
  Columns a;
  std::vector<double> values;
  for (int j = 0; j < kSize; ++j) {
    for (int offset : {-kSide * kSide, -kSide, -1, 0, 1, kSide, kSide * kSide}) {
      if (j + offset < 0 || j + offset >= kSize) continue;
      a.rows.push_back(j + offset);
      values.push_back(offset == 0 ? diagonal : -1);
    }
    a.starts.push_back(a.rows.size());
  }
  const Rows by_row(a);
  const SupernodalFactors<double> factors(
      a, &by_row, values.data(), std::make_shared<AssemblyTree>(a, Indices()),
      find_scaling(a, values.data(), form, false), form, 0.1);

  constexpr int kCount = 3;
  std::vector<double> x(kCount * kSize), inverse(a.entries());
  for (int32_t p = 0; p < a.entries(); ++p) {
    for (int k = 0; k < kCount; ++k) x[k * kSize + a.rows[p]] += values[p];
  }
  std::jthread other([&] { factors.solve(x.data(), 1, true); });
  factors.solve(x.data() + kSize, kCount - 1, false);
  factors.invert(inverse.data());
  other.join();
  return std::ranges::all_of(x, [](double entry) { return std::abs(entry - 1) < 1e-6; });
}

}  // namespace

int main(int, char** paths) {
  const Library gklib(paths[1]);
  bind_metis(Library(paths[2]));
  sparse::cpu::set_thread_count(4);
  // The small diagonal delays pivots.
  if (solves(Form::definite, 6) && solves(Form::hermitian, 0.05) && solves(Form::general, 0.05)) {
    return 0;
  }
  std::fputs("a solution is wrong\n", stderr);
  return 1;
}
