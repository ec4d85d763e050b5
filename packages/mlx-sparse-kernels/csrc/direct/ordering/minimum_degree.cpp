#include "direct/ordering/minimum_degree.h"

#include <Eigen/OrderingMethods>
#include <limits>

namespace sparse::direct {

Indices minimum_degree_order(const Graph& graph) {
  const int32_t n = graph.size();
  if (n <= 2) return identity(n);
  // Eigen wants the diagonal too, and makes this much room. It never reads the values.
  const int64_t entries = std::ssize(graph.adjacent) + n, room = entries + entries / 5 + 2 * n;
  if (std::max(room, 8 * (n + int64_t{1})) > std::numeric_limits<int32_t>::max()) {
    throw std::bad_alloc();
  }
  Eigen::SparseMatrix<char, Eigen::ColMajor, int32_t> matrix(n, n);
  matrix.resizeNonZeros(room);
  int32_t* to = matrix.innerIndexPtr();
  for (int32_t vertex = 0; vertex < n; ++vertex) {
    *to++ = vertex;
    to = std::ranges::copy(graph.neighbours(vertex), to).out;
    matrix.outerIndexPtr()[vertex + 1] = to - matrix.innerIndexPtr();
  }
  Eigen::PermutationMatrix<Eigen::Dynamic, Eigen::Dynamic, int32_t> order;
  Eigen::internal::minimum_degree_ordering(matrix, order);
  return {order.indices().data(), order.indices().data() + n};
}

}  // namespace sparse::direct
