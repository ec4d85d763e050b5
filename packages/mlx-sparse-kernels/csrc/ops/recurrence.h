// Runs recorded steps of an iterative method, on (..., n, k) columns and (..., registers, k)
// scalars.
#pragma once

#include "core/primitive.h"
#include "ops/recurrence_code.h"

namespace sparse {

// After the code and the registers, the operands are the program's input vectors, the values of
// each pattern as (..., 1, nnz), and the blocks of each basis. A block holds whole vectors, one
// below the other. The results are the registers and the program's output vectors.
struct RecurrenceCall {
  enum { kCode, kRegisters, kVectors };
  static constexpr OperandRule kOperands[] = {
      index_operand("code"), {"registers", 2}, {"a vector", 2}};

  std::shared_ptr<const recurrence::Program> program;
  std::vector<int> blocks;  // how many each basis has
  int repeats;

  bool operator==(const RecurrenceCall&) const = default;
  int first_values() const { return kVectors + program->inputs; }
  int first_block(const Call& call) const { return first_values() + call.patterns.size(); }
  // The rows of each of the program's vectors. Raises if they do not fit together.
  std::vector<int> vector_rows(const Call&) const;

  Outputs outputs(const Call&) const;
  Arrays tangents(const Call&, const Operands&) const;
  Operands cotangents(const Call&, const Backward&) const;
};

// One stage, without products.
struct RecurrenceStage : RecurrenceCall {
  static constexpr Signature kSignature{
      "recurrence_stage", kOperands, ValueTypes::at_least_float32};
};

// Any number of steps, with their sparse products.
struct RecurrenceLoop : RecurrenceCall {
  static constexpr Signature kSignature{"recurrence_loop", kOperands, ValueTypes::at_least_float32};
};

}  // namespace sparse
