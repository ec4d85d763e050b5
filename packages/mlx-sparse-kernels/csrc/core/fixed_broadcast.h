// The cotangent of an operand, unchanged. Which axes it is summed over is decided when it is
// traced, so under shapeless compilation this raises if an axis goes to or from length one. MLX's
// sum would crash.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct FixedBroadcast {
  static constexpr OperandRule kOperands[] = {
      {"cotangent", 0, Cast::keep}, {"operand", 0, Cast::keep, Role::constant}};
  static constexpr Signature kSignature{"fixed_broadcast", kOperands};

  mx::Shape traced[2];

  bool operator==(const FixedBroadcast&) const = default;
  Outputs outputs(const Call& call) const {
    for (int i : {0, 1}) {
      for (int back = 1; back <= std::ssize(traced[i]); ++back) {
        if ((call[i].shape(-back) == 1) == (traced[i].end()[-back] == 1)) continue;
        fail(
            "grad", "under shapeless compilation a batch axis cannot change to or from length 1, ",
            "but ", describe(traced[i]), " became ", describe(call[i].shape()), ".");
      }
    }
    return {{{}, call[0].dtype()}};
  }
  Arrays tangents(const Call& call, const Operands& d) const { return call.with({d[0], call[1]}); }
  Operands cotangents(const Call&, const Backward& backward) const {
    return {backward.cotangents[0]};
  }
};

}  // namespace sparse
