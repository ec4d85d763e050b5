#include "ops/recurrence.h"
#include "backend/cpu/numeric/recurrence.h"
#include "backend/cpu/spmm.h"

namespace sparse::cpu {
namespace {

template <class Op>
Task plan_recurrence(const Op& op, Launch& in) {
  const mx::Dtype dtype = in.call.outputs[0].dtype();
  RecurrenceWork work{
      .program = op.program,
      .repeats = op.repeats,
      .type = dtype == mx::complex64 ? ValueType::complex64
              : dtype == mx::float64 ? ValueType::float64
                                     : ValueType::float32,
      .batch = in.batch(),
      .registers = in.operand(op.kRegisters, 2),
      .new_registers = in.output<char>(),
      .rows = op.vector_rows(in.call)};
  int next = op.kVectors;
  for (int i = 0; i < op.program->inputs; ++i) work.inputs.push_back(in.operand(next++, 2));
  for (int i = 0; i < op.program->outputs; ++i) work.outputs.push_back(in.output<char>(1 + i));
  std::vector<Operand> values;
  while (values.size() < in.call.patterns.size()) values.push_back(in.operand(next++));
  for (int count : op.blocks) {
    std::vector<Operand>& blocks = work.bases.emplace_back();
    while (count-- > 0) blocks.push_back(in.operand(next++, 2));
  }
  const auto plan_product = [&](int matrix, const Operand& x, const Result& result) {
    return plan_spmm_by_row(in, matrix, x, values[matrix], result);
  };
  return run_recurrence(std::move(work), plan_product, in);
}

const KernelFor<RecurrenceStage> recurrence_stage_kernel(plan_recurrence<RecurrenceStage>);
const KernelFor<RecurrenceLoop> recurrence_loop_kernel(
    plan_recurrence<RecurrenceLoop>, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
