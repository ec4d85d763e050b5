#include "ops/masked_spgemm.h"

namespace sparse {

Outputs MaskedSpgemm::outputs(const Call& call) const {
  const auto &mask = call.patterns[kMask], &left = call.patterns[kLeft],
             &right = call.patterns[kRight];
  if (left.columns() != right.rows() || mask.rows() != left.rows() ||
      mask.columns() != right.columns()) {
    const auto shape = [](const PatternView& s) { return describe({s.rows(), s.columns()}); };
    fail(
        call.name(), "the patterns must have shapes (m, n), (m, k) and (k, n) but have ",
        shape(mask), ", ", shape(left), " and ", shape(right), ".");
  }
  call.expect(kA, -1, left.size(), "entries");
  call.expect(kB, -1, right.size(), "entries");
  return {{{mask.size()}, call[kA].dtype()}};
}

// For C = A B on the mask: dA = G B^H on A's pattern, in which k and j change places, and
// dB = A^H G on B's, in which i and k do.
Operands MaskedSpgemm::cotangents(const Call& call, const Backward& backward) const {
  const auto &mask = call.patterns[kMask], &left = call.patterns[kLeft],
             &right = call.patterns[kRight];
  const array& g = backward.cotangents[0];
  const auto swapped = [this](Pivot one, Pivot other) {
    return MaskedSpgemm{pivot == one ? other : pivot == other ? one : pivot};
  };
  Operands d(2);
  if (backward.wanted[kA]) {
    d[kA] = apply(
        swapped(Pivot::inner, Pivot::column), {left, mask, right.transpose()},
        {g, call.conjugate(kB)}, call.stream)[0];
  }
  if (backward.wanted[kB]) {
    d[kB] = apply(
        swapped(Pivot::row, Pivot::inner), {right, left.transpose(), mask}, {call.conjugate(kA), g},
        call.stream)[0];
  }
  return d;
}

}  // namespace sparse
