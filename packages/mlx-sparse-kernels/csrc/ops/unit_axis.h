// A trailing axis of length one. MLX's expand_dims and squeeze go wrong under vmap when their
// operand is not mapped, and its reshape fixes the batch under shapeless compilation.
#pragma once

#include "core/primitive.h"

namespace sparse {

template <bool Adds>
struct UnitAxis {
  static constexpr OperandRule kOperands[] = {{"a", Adds ? 0 : 1, Cast::keep}};
  static constexpr Signature kSignature{"unit_axis", kOperands};

  Outputs outputs(const Call& call) const {
    if (!Adds) call.expect(0, -1, 1, "column");
    return {{Adds ? mx::Shape{1} : mx::Shape{}, call[0].dtype()}};
  }
  Arrays tangents(const Call& call, const Operands& d) const { return call.with(d); }
  Operands cotangents(const Call& call, const Backward& backward) const {
    return {apply(UnitAxis<!Adds>{}, {}, {backward.cotangents[0]}, call.stream)[0]};
  }
};

inline array add_unit_axis(const array& a, mx::StreamOrDevice stream) {
  return apply(UnitAxis<true>{}, {}, {a}, stream)[0];
}

inline array drop_unit_axis(const array& a, mx::StreamOrDevice stream) {
  return apply(UnitAxis<false>{}, {}, {a}, stream)[0];
}

}  // namespace sparse
