#include "ops/sddmm.h"

#include "ops/spmm.h"

namespace sparse {

Outputs Sddmm::outputs(const Call& call) const {
  const PatternView& mask = call.patterns[0];
  call.expect(kA, -2, mask.rows(), "rows");
  call.expect(kB, -2, mask.columns(), "rows");
  call.expect(kB, -1, call[kA].shape(-1), "columns, as a has,");
  return {{{mask.size()}, call[kA].dtype()}};
}

// For S = A B^T, with G as a sparse matrix: dA = G conj(B), and dB = G^T conj(A).
Operands Sddmm::cotangents(const Call& call, const Backward& backward) const {
  const PatternView& mask = call.patterns[0];
  const array& g = backward.cotangents[0];
  Operands d(2);
  if (backward.wanted[kA]) d[kA] = spmm(mask, g, call.conjugate(kB), call.stream);
  if (backward.wanted[kB]) d[kB] = spmm(mask.transpose(), g, call.conjugate(kA), call.stream);
  return d;
}

}  // namespace sparse
