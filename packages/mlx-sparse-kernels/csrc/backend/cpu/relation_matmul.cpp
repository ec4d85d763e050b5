#include "ops/relation_matmul.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/structure/relation_plans.h"
#include "ops/relation_plans.h"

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

const KernelFor<TileRows> tile_rows_kernel([](const TileRows& op, Launch& in) -> Task {
  const PatternView& view = in.call.patterns[0];
  const Pairs pairs{in.entries(), view.transposed, in.indices(0), op.tap_count};
  const TileRows::Sections at = op.sections(view);
  int32_t* const plan = in.output();
  const RowTiles out{
      kTileRows, plan, plan + at.first_steps, plan + at.steps, plan + at.sources, plan + at.places};
  return [=, scratch = in.take(tiling_scratch_bytes(pairs))] { tile_rows(pairs, scratch, out); };
});

const KernelFor<SortByTap> sort_by_tap_kernel([](const SortByTap& op, Launch& in) -> Task {
  const PatternView& view = in.call.patterns[0];
  const Pairs pairs{in.entries(), view.transposed, in.indices(0), op.tap_count};
  return [=, plan = in.output()] { sort_by_tap(pairs, plan, plan + pairs.tap_count + 1); };
});

}  // namespace
}  // namespace sparse::cpu
