// base + weight * scale * (b - A x), where `scale` has a number for each row.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct Relax {
  enum { kX, kValues, kB, kScale, kBase };  // the last three may be left out
  static constexpr OperandRule kOperands[] = {
      {"x", 2}, {"values", 1}, {"b", 2}, {"scale", 1}, {"base", 2}};
  static constexpr Signature kSignature{"relax", kOperands, ValueTypes::real};

  double weight;

  bool operator==(const Relax&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

}  // namespace sparse
