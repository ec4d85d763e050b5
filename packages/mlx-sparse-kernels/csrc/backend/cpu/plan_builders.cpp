#include "backend/cpu/plan_builders.h"

#include "backend/cpu/launch.h"
#include "backend/cpu/structure/relation_plans.h"
#include "ops/relation_plans.h"

namespace sparse::cpu {
namespace {

Task plan_task(TileRows op, const PatternView& view, Pairs pairs, int32_t* plan, auto take) {
  const TileRows::Sections at = op.sections(view);
  const RowTiles out{
      kTileRows, plan, plan + at.first_steps, plan + at.steps, plan + at.sources, plan + at.places};
  return [=, scratch = take(tiling_scratch_bytes(pairs))] { tile_rows(pairs, scratch, out); };
}

Task plan_task(SortByTap, const PatternView&, Pairs pairs, int32_t* plan, auto) {
  return [=] { sort_by_tap(pairs, plan, plan + pairs.tap_count + 1); };
}

template <class Op>
Task build_on_stream(const Op& op, Launch& in) {
  const PatternView& view = in.call.patterns[0];
  const Pairs pairs{in.entries(), view.transposed, in.indices(0), op.tap_count};
  return plan_task(op, view, pairs, in.output(), [&](double bytes) { return in.take(bytes); });
}

// A compiled function would rebuild a lazy plan on every call, mx::eval would wait for the stream,
// and a vjp rule may not call mx::async_eval. So the caller's thread does the work.
template <class Op>
array build_now(const PatternView& view, const array& taps, int32_t tap_count) {
  const Op op{tap_count};
  const char* name = Op::kSignature.name;
  array plan({op.words(view)}, mx::int32, nullptr, {});
  allocate_output(plan);
  plan.set_status(array::Status::available);
  const Entries entries = entries_of(view.storage(), view.pattern->outer, view.pattern->inner);
  const Pairs pairs{entries, view.transposed, data_of<int32_t>(taps), tap_count};
  std::optional<AlignedMemory> scratch;
  const auto take = [&](double bytes) { return scratch.emplace(name, bytes).start(); };
  plan_task(op, view, pairs, data_of<int32_t>(plan), take)();
  return plan;
}

template <class Op>
array kept_or_lazy(const PatternView& view, const array& taps, int32_t tap_count) {
  if (const auto kept = view.plan(build_now<Op>, taps, tap_count)) return *kept;
  return apply(Op{tap_count}, {view}, {taps}, {})[0];
}

const KernelFor<TileRows> tile_rows_kernel(build_on_stream<TileRows>);
const KernelFor<SortByTap> sort_by_tap_kernel(build_on_stream<SortByTap>);

}  // namespace

array row_tiles(const PatternView& view, const array& taps, int32_t tap_count) {
  return kept_or_lazy<TileRows>(view, taps, tap_count);
}

array pairs_by_tap(const PatternView& view, const array& taps, int32_t tap_count) {
  return kept_or_lazy<SortByTap>(view, taps, tap_count);
}

}  // namespace sparse::cpu
