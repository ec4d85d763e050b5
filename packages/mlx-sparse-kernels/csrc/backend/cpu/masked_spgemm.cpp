#include "ops/masked_spgemm.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/block_products.h"
#include "backend/cpu/structure/product_plan.h"

namespace sparse::cpu {
namespace {

// The inner pivot adds up rows of B. The column pivot takes dot products with the columns of B, and
// the row pivot is the column pivot of the transposed product.
Layout spgemm_layout(const Call& call, int pattern) {
  const Pivot pivot = call.arguments<MaskedSpgemm>().pivot;
  const bool by_column = (pattern == MaskedSpgemm::kRight && pivot != Pivot::inner) ||
                         (pattern == MaskedSpgemm::kMask && pivot == Pivot::row);
  return by_column ? Layout::by_column : Layout::by_row;
}

Task plan_masked_spgemm(const MaskedSpgemm& op, Launch& in) {
  SparseFactor left{in.rows(op.kLeft), in.operand(op.kA)};
  SparseFactor right{in.rows(op.kRight), in.operand(op.kB)};
  const mx::Dtype dtype = in.call[op.kA].dtype();
  const bool is_real = dtype == mx::float32 || dtype == mx::float64;
  if (op.pivot == Pivot::inner && is_real) {
    left.pattern = in.rows_with_reuse(op.kLeft);
    if (left.pattern.reuse) right.pattern = in.rows_with_reuse(op.kRight);
    if (Task task = block_spgemm(in.rows(op.kMask), left, right, in.result(op.kA), in)) return task;
  }
  if (op.pivot == Pivot::row) std::swap(left, right);
  const Compressed mask = in.rows(op.kMask);
  const Result result = in.result(op.kA);
  Task unplanned = masked_spgemm(mask, left, right, op.pivot != Pivot::inner, result, in);
  if (!op.plan || !is_real) return unplanned;
  return [=, plan = op.plan] {
    for (int64_t member = 0; member < count_of(result.batch); ++member) {
      const bool planned = plan->multiply(
          mask, left.pattern, right.pattern, result.type, left.values.member(result.batch, member),
          right.values.member(result.batch, member),
          result.data + member * mask.size * result.kernels.value_size);
      if (!planned) return unplanned();
    }
  };
}

const KernelFor<MaskedSpgemm> masked_spgemm_kernel(plan_masked_spgemm, spgemm_layout);

}  // namespace
}  // namespace sparse::cpu
