#include "ops/recurrence.h"

namespace sparse {

std::vector<int> RecurrenceCall::vector_rows(const Call& call) const {
  using recurrence::Opcode;
  std::vector<int> rows(program->vector_count(), -1), basis_rows(blocks.size(), -1);
  for (int i = 0; i < program->inputs; ++i) rows[i] = call[kVectors + i].shape(-2);
  const auto match = [&](int& length, int expected) {
    if (length < 0) length = expected;
    if (length == expected) return;
    fail(call.name(), "vectors of ", length, " and ", expected, " rows do not fit together.");
  };
  for (const auto* stages : {&program->once, &program->repeated}) {
    for (const recurrence::Stage& stage : *stages) {
      for (const recurrence::Instruction& in : stage.vectors) {
        const int length = rows[in.b];
        if (in.d >= 0) match(rows[in.d], length);
        if (in.f >= 0) match(rows[in.f], length);
        if (in.uses_basis() || in.opcode == Opcode::append) match(basis_rows.at(in.a), length);
        if (in.opcode == Opcode::product) {
          const PatternView& matrix = call.patterns.at(in.a);
          call.expect(first_values() + in.a, -1, matrix.size(), "entries");
          match(rows[in.b], matrix.columns());
          match(rows[in.to], matrix.rows());
        } else if (in.opcode == Opcode::append) {
          const int64_t total = std::max(rows[in.to], 0) + int64_t{repeats} * length;
          if (total > INT32_MAX) fail<std::overflow_error>(call.name(), "the basis is too large.");
          rows[in.to] = static_cast<int>(total);
        } else if (!in.is_reduction()) {
          match(rows[in.to], length);
        }
      }
    }
  }
  int operand = first_block(call);
  for (size_t basis = 0; basis < blocks.size(); ++basis) {
    for (int i = 0; i < blocks[basis]; ++i) {
      const int given = call[operand++].shape(-2), length = basis_rows[basis];
      if (length > 0 && given % length != 0) {
        fail(call.name(), "a basis of ", given, " rows does not hold vectors of ", length, ".");
      }
    }
  }
  return rows;
}

Outputs RecurrenceCall::outputs(const Call& call) const {
  const array& registers = call[kRegisters];
  const int columns = registers.shape(-1);
  for (int i = kVectors; i < std::ssize(call.operands); ++i) {
    if (i < first_values() || i >= first_block(call)) call.expect(i, -1, columns, "columns");
  }
  const std::vector<int> rows = vector_rows(call);
  Outputs results{{{registers.shape(-2), columns}, registers.dtype()}};
  for (int i = 0; i < program->outputs; ++i) {
    results.push_back({{rows[program->inputs + i], columns}, registers.dtype()});
  }
  return results;
}

Arrays RecurrenceCall::tangents(const Call& call, const Operands&) const {
  fail(call.name(), "has no derivative.");
}

Operands RecurrenceCall::cotangents(const Call& call, const Backward&) const {
  fail(call.name(), "has no derivative.");
}

}  // namespace sparse
