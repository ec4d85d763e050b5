#include "ops/relation_matmul.h"
#include "backend/cpu/launch.h"

namespace sparse::cpu {
namespace {

Task plan_relation_matmul(const RelationMatmul& op, Launch& in) {
  return relation_matmul(
      {in.rows(), in.indices(op.kTaps), op.tap_count}, in.operand(op.kX),
      in.operand(op.kWeights, 0), in.operand(op.kBias), op.groups, in.result(op.kX), in);
}

Task plan_relation_outer(const RelationOuter& op, Launch& in) {
  return relation_outer(
      {in.rows(), in.indices(op.kTaps), op.tap_count}, in.operand(op.kA), in.operand(op.kB),
      op.groups, in.result(op.kA), in);
}

const KernelFor<RelationMatmul> relation_matmul_kernel(
    plan_relation_matmul, always<Layout::by_row>);
const KernelFor<RelationOuter> relation_outer_kernel(plan_relation_outer, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
