// factor, and the operations that use its result.
#pragma once

#include "core/primitive.h"

namespace sparse {

// Both belong to the back end, and only pass through here.
namespace direct {
class Analysis;
enum class Method;
}  // namespace direct

// Has three outputs. The buffer of the first owns the factors, so it must reach `solve` without a
// copy. The second numbers the members of the batch, and the third reports on each.
struct Factor {
  static constexpr OperandRule kOperands[] = {{"values", 1, Cast::promote, Role::constant}};
  static constexpr Signature kSignature{"factor", kOperands, ValueTypes::at_least_float32};

  std::shared_ptr<const direct::Analysis> analysis;
  direct::Method method;
  int report_fields;
  // The values are float64 pairs of a real and an imaginary part. `solve` then takes the pattern
  // and values of the real system [[Re A, -Im A], [Im A, Re A]], so its derivatives need no change.
  bool paired;

  bool operator==(const Factor&) const = default;
  Outputs outputs(const Call&) const;
};

// The operands of solve and determinant. The values are those that were factored: they are not
// read, but carry the derivative.
struct FactorOperands {
  enum { kOwner, kMembers, kValues, kRight };
  static constexpr OperandRule kOperands[] = {
      {"owner", 1, Cast::keep}, {"members", 0, Cast::keep}, {"values", 1}, {"b", 2}};

  bool operator==(const FactorOperands&) const = default;
};

struct Solve : FactorOperands {
  static constexpr Signature kSignature{"solve", kOperands, ValueTypes::at_least_float32};

  bool transposed;

  bool operator==(const Solve&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

struct Determinant : FactorOperands {
  static constexpr Signature kSignature{"determinant", kOperands, ValueTypes::at_least_float32};

  bool give_sign;  // in place of the logarithm

  bool operator==(const Determinant&) const = default;
  Outputs outputs(const Call& call) const { return {{{}, call[kValues].dtype()}}; }
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// A^-T at the stored positions, which is the derivative of the determinant's logarithm. It does
// read the values, to factor them again if their back end cannot invert.
struct SampledInverse : FactorOperands {
  static constexpr Signature kSignature{"sampled_inverse", kOperands, ValueTypes::at_least_float32};

  bool operator==(const SampledInverse&) const = default;
  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands& d) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// How much rounding the system to single precision may have changed its solutions x.
struct RoundingError : FactorOperands {
  static constexpr OperandRule kOperands[] = {
      {"owner", 1, Cast::keep, Role::constant},
      {"members", 0, Cast::keep, Role::constant},
      {"values", 1, Cast::promote, Role::constant},
      {"x", 2, Cast::promote, Role::constant}};
  static constexpr Signature kSignature{"rounding_error", kOperands, ValueTypes::at_least_float32};

  bool transposed;
  std::array<int32_t, 2> wanted;  // the range of rows that the caller keeps; the others are zero

  bool operator==(const RoundingError&) const = default;
  Outputs outputs(const Call& call) const {
    call.expect(kRight, -2, call.patterns[0].rows(), "rows");
    return {{{}, mx::float32}};
  }
};

array solve(
    const PatternView&, const array& owner, const array& members, const array& values,
    const array& b, bool transposed, mx::StreamOrDevice);

array determinant(
    const PatternView&, const array& owner, const array& members, const array& values,
    bool give_sign, mx::StreamOrDevice);

}  // namespace sparse
