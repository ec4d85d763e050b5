// A view of a matrix with the batch axes of another. Unlike that of MLX's broadcast, its gradient
// is summed precisely, and raises where a shapeless trace would crash.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct BroadcastBatch {
  static constexpr OperandRule kOperands[] = {
      {"a", 2, Cast::keep}, {"like", 2, Cast::keep, Role::constant}};
  static constexpr Signature kSignature{"broadcast_batch", kOperands};

  Outputs outputs(const Call& call) const {
    return {{{call[0].shape(-2), call[0].shape(-1)}, call[0].dtype()}};
  }
  Arrays tangents(const Call& call, const Operands& d) const { return call.with({d[0], call[1]}); }
  Operands cotangents(const Call&, const Backward& backward) const {
    return {backward.cotangents[0]};
  }
};

inline array broadcast_batch(const array& a, const array& like, mx::StreamOrDevice stream) {
  return apply(BroadcastBatch{}, {}, {a, like}, stream)[0];
}

}  // namespace sparse
