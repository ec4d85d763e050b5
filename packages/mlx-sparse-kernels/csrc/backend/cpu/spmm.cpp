#include "ops/spmm.h"
#include "backend/cpu/spmm.h"
#include "backend/cpu/structure/spmv_plan.h"

namespace sparse::cpu {
namespace {

// For one column, adding each entry where it belongs beats reading the values out of order through
// a grouping, and needs none built.
Layout spmm_layout(const Call& call, int) {
  const bool scatter = !call.patterns[0].stored_by_row() && call[Spmm::kX].shape(-1) == 1;
  return scatter ? Layout::stored : Layout::by_row;
}

std::shared_ptr<const SpmvPlan> unbuilt_spmv_plan(const array&, const array&) {
  return std::make_shared<SpmvPlan>();
}

Task plan_spmm(const Spmm& op, Launch& in) {
  const Operand x = in.operand(op.kX), values = in.operand(op.kValues);
  const PatternArrays& a = in.call.indices[0];
  const Result result = in.result(op.kX);
  if (a.layout != Layout::by_row)
    return scatter_spmm(in.entries(), a.view.transposed, x, values, result, in);
  return plan_spmm_by_row(in, 0, x, values, result);
}

const KernelFor<Spmm> spmm_kernel(plan_spmm, spmm_layout);

}  // namespace

Task plan_spmm_by_row(
    Launch& in, int pattern, const Operand& x, const Operand& values, const Result& result) {
  if (x.extent(-1) > 1) return spmm(in.rows_with_reuse(pattern), x, values, nullptr, result, in);
  const auto plan = in.call.indices[pattern].view.summary(unbuilt_spmv_plan);
  return spmm(in.rows(pattern), x, values, plan, result, in);
}

void multiply_vector_now(const PatternView& a, const array& values, const array& x, array& out) {
  const int32_t *indptr = data_of<int32_t>(a.pattern->outer),
                *indices = data_of<int32_t>(a.pattern->inner);
  spmv_now(
      {indptr, indices, nullptr, a.rows(), a.columns(), a.size()}, value_type(x.dtype()),
      values.data<char>(), x.data<char>(), a.summary(unbuilt_spmv_plan), out.data<char>());
}

}  // namespace sparse::cpu
