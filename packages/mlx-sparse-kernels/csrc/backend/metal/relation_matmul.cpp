#include "ops/relation_matmul.h"

#include "backend/cpu/plan_builders.h"
#include "backend/metal/launch.h"
#include "backend/metal/relation_tiling.h"
#include "core/batching.h"
#include "ops/quantized_matmul.h"
#include "ops/relation_plans.h"

namespace sparse::metal {
namespace {

static_assert(
    kThreads == 128 && kTileRows == 64 && kTileDepth == 32,
    "The tiled kernels share out their loads for these sizes.");

// How the channels of a relation product are split, and whether matrix tiles suit them.
struct Channels {
  int groups, depth, breadth;
  bool tiled;
  int columns;  // of a tile

  Channels(int c_in, int c_out, int groups, mx::Dtype dtype)
      : groups(groups),
        depth(c_in / groups),
        breadth(c_out / groups),
        tiled(dtype != mx::complex64 && breadth >= 8),
        columns(breadth > 32 ? 64 : 32) {}
  Channels(const array& x, const array& out, int groups)
      : Channels(x.shape(-1), out.shape(-1), groups, out.dtype()) {}

  int64_t tiles_across() const { return groups * ceil_div(breadth, columns); }
  int64_t weights() const { return int64_t{depth} * groups * breadth; }  // of one tap
  int64_t weight_tiles() const {
    return tiled ? tiles_across() * ceil_div(depth, kTileRows) : ceil_div(weights(), kThreads);
  }

  // The pairs in a chunk of relation_outer. Each chunk has its own sums, so there are as few as
  // fill the largest GPU several times over and keep a float32 sum from drifting.
  int64_t span(int64_t pairs) const {
    constexpr int64_t kBusyGroups = 2048;
    const int64_t wanted = ceil_div(kBusyGroups, weight_tiles());
    const int64_t least = weights() >= 128 * 128 ? 1024 : 256;
    return std::clamp<int64_t>(
        cpu::round_up(ceil_div(pairs, wanted), kTileDepth), least, cpu::kLongSum);
  }

  void describe_to(Launch& launch) const {
    launch.size("groups", groups).size("depth", depth).size("breadth", breadth);
    if (tiled) launch.constant("COLUMNS", columns);
  }
};

bool suits_tiles(const RelationMatmul& op, const Call& call) {
  return Channels(call[op.kX], call[op.kWeights], op.groups).tiled;
}

bool suits_tiles(const QuantizedMatmul& op, const Call& call) {
  const int c_out = op.adjoint ? op.groups * op.depth : call[op.kCodes].shape(-1);
  return Channels(call[op.kX].shape(-1), c_out, op.groups, call[op.kX].dtype()).tiled;
}

template <class Op>
Layout matmul_layout(const Call& call, int) {
  return suits_tiles(call.arguments<Op>(), call) ? Layout::stored : Layout::by_row;
}

template <class Op>
Optional matmul_plan(const Call& call) {
  const auto& op = call.arguments<Op>();
  if (!suits_tiles(op, call)) return std::nullopt;
  return cpu::row_tiles(call.patterns[0], call[op.kTaps], op.tap_count);
}

Launch on_row_tiles(const TileRows::Sections& at, const Evaluation& in) {
  return Launch("relation_matmul_tiled", in.stream, in.batch)
      .constant("T", in.outputs[0].dtype())
      .input("plan", *in.plan)
      .size("first_steps_at", at.first_steps)
      .size("steps_at", at.steps)
      .size("sources_at", at.sources)
      .size("places_at", at.places)
      .size("rows", in.patterns[0].rows());
}

void bind_weights(const RelationMatmul& op, const Evaluation& in, Launch& launch) {
  launch.strided("weights", in[op.kWeights], {"tap_stride", "input_stride", "output_stride"});
}

void bind_weights(const QuantizedMatmul& op, const Evaluation& in, Launch& launch) {
  launch.variant("PACKED")
      .strided("codes", in[op.kCodes], {"codes_tap", "codes_row", "codes_column"})
      .strided("scales", in[op.kScales], {"scales_tap", "scales_row", "scales_column"})
      .strided("biases", in[op.kBiases], {"biases_tap", "biases_row", "biases_column"})
      .size("bits_log2", std::countr_zero<unsigned>(op.bits))
      .size("group_log2", std::countr_zero<unsigned>(op.group_size))
      .size("adjoint", op.adjoint);
}

template <class Op>
void launch_matmul(const Op& op, const Evaluation& in) {
  const array& out = in.outputs[0];
  Channels channels(in[op.kX], out, op.groups);
  // Under shapeless compilation the channels may have changed since the plan was chosen.
  channels.tiled = in.plan.has_value();
  const TileRows::Sections sections = TileRows{op.tap_count}.sections(in.patterns[0]);
  Launch launch = channels.tiled
                      ? on_row_tiles(sections, in)
                      : on_rows("relation_matmul", in, out.dtype()).input("taps", in[op.kTaps]);
  bind_weights(op, in, launch.operand("x", in[op.kX], 2));
  launch.operand("bias", in.operands[op.kBias], out.dtype(), 1).output("out", out);
  channels.describe_to(launch);
  if (channels.tiled) return launch.run(channels.tiles_across(), sections.tiles);
  launch.run_rows(out.shape(-2), out.shape(-1), bits_for(out.shape(-1), kLaneBits));
}

Optional outer_plan(const Call& call) {
  const auto& op = call.arguments<RelationOuter>();
  return cpu::pairs_by_tap(call.patterns[0], call[op.kTaps], op.tap_count);
}

void launch_outer(const RelationOuter& op, const Evaluation& in) {
  const array& out = in.outputs[0];
  const Channels channels(in[op.kA], out, op.groups);
  const int64_t pairs = in.patterns[0].size(), span = channels.span(pairs);
  // Enough wherever the taps start; see first_chunk in tiles.h.
  const int64_t chunks = pairs / span + op.tap_count;
  const array partials =
      batch_of(in.batch, {chunks, channels.depth, out.shape(-1)}, widened(out.dtype()));
  const auto on_chunks = [&](const char* kernel) {
    return Launch(kernel, in.stream, in.batch)
        .constant("T", out.dtype())
        .input("plan", *in.plan)
        .size("tap_count", op.tap_count)
        .size("span", span)
        .size("chunks", chunks);
  };

  Launch launch = on_chunks(channels.tiled ? "relation_outer_tiled" : "relation_outer");
  launch.operand("a", in[op.kA], 2).operand("b", in[op.kB], 2).temporary("partials", partials);
  channels.describe_to(launch);
  launch.run(channels.weight_tiles(), chunks);
  on_chunks("relation_outer_sum")
      .input("partials", partials)
      .size("weights", channels.weights())
      .output("out", out)
      .run(ceil_div(channels.weights(), kThreads), op.tap_count);
}

template <class Op>
KernelFor<Op> add_matmul_kernel() {
  return {launch_matmul<Op>, matmul_layout<Op>, Op::kSignature.name, matmul_plan<Op>};
}

const auto matmul_kernel = add_matmul_kernel<RelationMatmul>();
const auto quantized_kernel = add_matmul_kernel<QuantizedMatmul>();
const KernelFor<RelationOuter> outer_kernel(
    launch_outer, always<Layout::stored>, RelationOuter::kSignature.name, outer_plan);

Channels real_channels(int c_in, int c_out, int groups) {
  if (groups < 1 || c_in < groups || c_out < groups) fail("metal", "a group needs channels.");
  return {c_in, c_out, groups, mx::float32};
}

}  // namespace

Description describe_relation_matmul(const RelationView& r, int c_in, int c_out, int groups) {
  const TileRows::Sections at = TileRows{r.tap_count}.sections(r.pattern);
  return {
      {{"tiled", real_channels(c_in, c_out, groups).tiled},
       {"tiles", at.tiles},
       {"first_steps_at", at.first_steps},
       {"steps_at", at.steps}},
      cpu::row_tiles(r.pattern, r.taps, r.tap_count)};
}

Description describe_relation_outer(const RelationView& r, int c_in, int c_out, int groups) {
  const Channels channels = real_channels(c_in, c_out, groups);
  return {
      {{"tiled", channels.tiled},
       {"rows", kTileRows},
       {"columns", channels.columns},
       {"tiles", channels.weight_tiles()},
       {"span", channels.span(r.pattern.size())}},
      cpu::pairs_by_tap(r.pattern, r.taps, r.tap_count)};
}

}  // namespace sparse::metal
