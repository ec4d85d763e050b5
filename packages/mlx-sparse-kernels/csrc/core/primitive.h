// The base of every primitive. From an operation's signature it supplies type promotion, batch
// axes, the choice of stream, vmap, shapeless compilation and the merging of equal calls.
//
// An operation is a struct of its arguments that are not arrays, with these members:
//
//   static constexpr Signature kSignature;
//   bool operator==(const Op&) const = default;  // unless it is empty
//   Outputs outputs(const Call&) const;  // checks the operands' core shapes
//
// and, if any operand has Role::value:
//
//   Arrays tangents(const Call&, const Operands& d) const;
//   Operands cotangents(const Call&, const Backward&) const;
#pragma once

#include <algorithm>
#include <span>

#include "core/device.h"
#include "core/pattern.h"

namespace sparse {

// In the order of the signature. One that is left out is empty.
using Operands = std::vector<std::optional<array>>;

enum class Cast {
  promote,     // to the value type, which these operands decide together
  accumulate,  // to the type that sums of the value type are kept in: at least float32
  keep,
};

enum class Role {
  value,      // carries derivatives
  constant,   // is cut from them
  structure,  // a contiguous constant, whose shape may not change under shapeless compilation
};

// The core rank of an operand that takes no batch axes. vmap loops over it.
constexpr int kUnbatched = -1;

struct OperandRule {
  const char* name;
  int core_rank;  // the trailing axes; those before them are batch axes, which broadcast
  Cast cast = Cast::promote;
  Role role = Role::value;
};

constexpr OperandRule index_operand(const char* name) {
  return {name, kUnbatched, Cast::keep, Role::structure};
}

enum class ValueTypes {
  inexact,  // the four real types and complex64
  real,
  at_least_float32,  // integers and half types are widened
  any,
};

struct Signature {
  const char* name;
  std::span<const OperandRule> operands;  // the last also serves any further operands
  ValueTypes types = ValueTypes::inexact;

  const OperandRule& rule(size_t i) const { return operands[std::min(i, operands.size() - 1)]; }
};

struct Output {
  mx::Shape core_shape;
  mx::Dtype dtype;
  bool batched = true;  // whether the operands' batch axes lead it
};
using Outputs = std::vector<Output>;

Outputs index_outputs(std::initializer_list<mx::Shape> shapes);

// What a vjp rule is given. It returns a cotangent for each wanted operand, and the base sums that
// over the batch axes that the operand lacks.
struct Backward {
  const Arrays& cotangents;
  const Arrays& outputs;
  std::vector<bool> wanted;
};

// Any operation's struct, behind one interface.
struct Operation {
  Operation(const Signature& signature, const Kernel* kernels)
      : signature(signature), kernels(kernels) {}
  virtual ~Operation() = default;
  virtual bool equals(const Operation&) const = 0;
  virtual Outputs outputs(const Call&) const = 0;
  virtual Arrays tangents(const Call&, const Operands&) const = 0;
  virtual Operands cotangents(const Call&, const Backward&) const = 0;

  const Signature& signature;
  const Kernel* kernels;  // by Device
};

// An operation with its patterns and operands.
struct Call {
  std::shared_ptr<const Operation> operation;
  std::vector<PatternView> patterns;
  Operands operands;
  mx::Stream stream;

  const char* name() const { return operation->signature.name; }
  const array& operator[](size_t operand) const { return operands[operand].value(); }
  template <class Op>
  const Op& arguments() const;

  // Raises unless that axis of that operand, if it was given, has the expected length.
  void expect(size_t operand, int axis, int length, const char* what) const;

  // The same operation on other operands.
  Arrays with(Operands others) const;
  // The tangent of an operation that is linear in each operand, with the others held fixed.
  Arrays multilinear_tangent(const Operands& d) const;
  // The sum of these terms, broadcast to the shape of the result.
  Arrays total_tangent(const Arrays& terms) const;
  array conjugate(size_t operand) const { return mx::conjugate((*this)[operand], stream); }
};

// One pattern of an evaluation, in the layout that the kernel chose.
struct PatternArrays {
  PatternView view;  // transposed if read by column. Its own arrays may be placeholders.
  Layout layout;
  array outer, inner;          // if grouped, the offsets and indices of the view's rows
  std::optional<array> order;  // where each entry's value is stored, unless in this same order
};

// What a kernel is given. At least one output is not empty.
struct Evaluation : Call {
  std::vector<PatternArrays> indices;
  mx::Shape batch;
  Arrays& outputs;
  std::optional<array> plan;
};

// Never destroyed, as kernels may still run at exit.
template <class Op>
Kernel* kernels_of() {
  static Kernel* const kernels = new Kernel[2];
  return kernels;
}

template <class Op>
void add_kernel(Device device, Kernel kernel) {
  kernels_of<Op>()[static_cast<int>(device)] = std::move(kernel);
}

template <class Op>
struct OperationOf final : Operation {
  static constexpr bool kDifferentiable =
      std::ranges::count(Op::kSignature.operands, Role::value, &OperandRule::role) > 0;

  explicit OperationOf(Op op) : Operation(Op::kSignature, kernels_of<Op>()), op(std::move(op)) {}

  bool equals(const Operation& other) const override {
    const auto* same = dynamic_cast<const OperationOf*>(&other);
    if constexpr (!std::is_empty_v<Op>) return same && op == same->op;
    return same;
  }
  Outputs outputs(const Call& call) const override { return op.outputs(call); }
  Arrays tangents(const Call& call, const Operands& d) const override {
    if constexpr (kDifferentiable) return op.tangents(call, d);
    fail<std::logic_error>(signature.name, "has no derivative.");
  }
  Operands cotangents(const Call& call, const Backward& backward) const override {
    if constexpr (kDifferentiable) return op.cotangents(call, backward);
    fail<std::logic_error>(signature.name, "has no derivative.");
  }

  const Op op;
};

template <class Op>
const Op& Call::arguments() const {
  return dynamic_cast<const OperationOf<Op>&>(*operation).op;
}

// Checks and casts the operands, chooses the stream, and makes the lazy outputs.
Arrays apply_operation(
    std::shared_ptr<const Operation>, std::vector<PatternView>, Operands, mx::StreamOrDevice);

template <class Op>
Arrays apply(Op op, std::vector<PatternView> patterns, Operands operands, mx::StreamOrDevice s) {
  return apply_operation(
      std::make_shared<OperationOf<Op>>(std::move(op)), std::move(patterns), std::move(operands),
      s);
}

}  // namespace sparse
