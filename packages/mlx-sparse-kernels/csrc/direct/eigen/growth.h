// Replaces the way that Eigen's SparseLU grows its factors. Its own frees a vector before
// allocating the longer one, and frees it a second time if that fails.
#pragma once

#include <Eigen/SparseLU>
#include <complex>

namespace sparse::direct {

// Keeps the contents, also on failure. Before any expansion -1 asks Eigen for a smaller guess.
template <class Vector>
Eigen::Index grow(Vector& vector, Eigen::Index& length, bool exactly, Eigen::Index& expansions) {
  const Eigen::Index wanted = exactly || expansions == 0 ? length : length + 1 + length / 2;
  try {
    vector.conservativeResize(wanted);
  } catch (const std::bad_alloc&) {
    if (expansions > 0) throw;
    vector.resize(0);
    return -1;
  }
  length = wanted;
  expansions += expansions > 0;
  return 0;
}

}  // namespace sparse::direct

#define GROW_SAFELY(Scalar, Element)                                            \
  template <>                                                                   \
  template <>                                                                   \
  inline Eigen::Index Eigen::internal::SparseLUImpl<Scalar, int32_t>::expand(   \
      Matrix<Element, Dynamic, 1>& vector, Index& length, Index, Index exactly, \
      Index& expansions) {                                                      \
    return sparse::direct::grow(vector, length, exactly, expansions);           \
  }

GROW_SAFELY(double, double)
GROW_SAFELY(double, int32_t)
GROW_SAFELY(std::complex<double>, std::complex<double>)
GROW_SAFELY(std::complex<double>, int32_t)

#undef GROW_SAFELY
