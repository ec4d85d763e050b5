#include "ops/relation_matmul.h"

#include "backend/metal/launch.h"
#include "core/batching.h"

namespace sparse::metal {
namespace {

// How the channels of a relation product are split, and whether matrix tiles suit them.
struct Channels {
  int groups, depth, breadth;
  bool tiled;
  int columns;  // of a tile

  Channels(const array& x, const array& out, int groups)
      : groups(groups),
        depth(x.shape(-1) / groups),
        breadth(out.shape(-1) / groups),
        tiled(out.dtype() != mx::complex64 && breadth >= 8),
        columns(breadth > 32 ? 64 : 32) {}

  int64_t tiles_across() const { return groups * ceil_div(breadth, columns); }

  void describe_to(Launch& launch) const {
    launch.size("groups", groups).size("depth", depth).size("breadth", breadth);
    if (tiled) launch.constant("COLUMNS", columns);
  }
};

void launch_matmul(const RelationMatmul& op, const Evaluation& in) {
  const array& out = in.outputs[0];
  const Channels channels(in[op.kX], out, op.groups);
  const int rows = in.patterns[0].rows(), width = out.shape(-1);
  Launch launch =
      on_rows(channels.tiled ? "relation_matmul_tiled" : "relation_matmul", in, out.dtype());
  launch.input("taps", in[op.kTaps])
      .operand("x", in[op.kX], 2)
      .operand("weights", in[op.kWeights], 3)
      .operand("bias", in.operands[op.kBias], out.dtype(), 1)
      .size("tap_count", op.tap_count)
      .output("out", out);
  channels.describe_to(launch);
  if (channels.tiled) return launch.run(channels.tiles_across(), ceil_div(rows, 32));
  launch.run_rows(rows, width, bits_for(width, kLaneBits));
}

void launch_outer(const RelationOuter& op, const Evaluation& in) {
  const PatternArrays& pairs = in.indices[0];
  const Storage& storage = pairs.view.storage();
  array entry_rows = pairs.outer;
  if (storage.compressed) {
    entry_rows = unallocated({storage.size}, mx::int32);
    Launch("expand_rows", in.stream)
        .input("indptr", pairs.outer)
        .size("rows", storage.rows)
        .size("size", storage.size)
        .temporary("out", entry_rows)
        .run_items(storage.size);
  }

  // Each chunk of entries has its own sums, so there are as few as fill the largest GPU several
  // times over and keep a float32 sum from drifting.
  constexpr int64_t kBusyGroups = 2048, kMostTerms = 32768;
  const array& out = in.outputs[0];
  const Channels channels(in[op.kA], out, op.groups);
  const int64_t taps = op.tap_count, width = out.shape(-1);
  const int64_t tiles = channels.tiled ? channels.tiles_across() * ceil_div(channels.depth, 32)
                                       : ceil_div(channels.depth * width, kThreads);
  const int64_t size = std::max(storage.size, 1), wanted = ceil_div(kBusyGroups, tiles * taps);
  const int64_t span =
      std::min({cpu::round_up(ceil_div(size, wanted), kQueue), kMostTerms * taps, size});
  const int64_t chunks = ceil_div(size, span);
  const array partials =
      batch_of(in.batch, {chunks, taps * channels.depth, width}, widened(out.dtype()));

  Launch launch =
      on_entries(channels.tiled ? "relation_outer_tiled" : "relation_outer", in, out.dtype());
  launch.input("taps", in[op.kTaps])
      .input("a_rows", pairs.view.transposed ? entry_rows : pairs.inner)
      .input("b_rows", pairs.view.transposed ? pairs.inner : entry_rows)
      .operand("a", in[op.kA], 2)
      .operand("b", in[op.kB], 2)
      .size("tap_count", taps)
      .size("span", span)
      .size("chunks", chunks)
      .temporary("partials", partials);
  channels.describe_to(launch);
  launch.run(tiles, chunks * taps);
  sum_partials(partials, out, in.stream);
}

const KernelFor<RelationMatmul> matmul_kernel(launch_matmul, always<Layout::by_row>);
const KernelFor<RelationOuter> outer_kernel(launch_outer);

}  // namespace
}  // namespace sparse::metal
