#include "ops/coordinate_builders.h"

#include "backend/metal/launch.h"

namespace sparse::metal {
namespace {

Launch on_table(const char* kernel, const array& table, AxisSteps stride, mx::Stream stream) {
  const int axes = stride.size();
  stride.resize(4, 1);
  return Launch(kernel, stream)
      .size("slot_bits", std::countr_zero(table.size() / 5 * 4))
      .size("axes", axes)
      .size("step_x", stride[0])
      .size("step_y", stride[1])
      .size("step_z", stride[2])
      .size("step_t", stride[3]);
}

Launch on_neighbors(const char* kernel, const array& neighbors, mx::Stream stream) {
  return Launch(kernel, stream)
      .input("neighbors", neighbors)
      .size("rows", neighbors.shape(0))
      .size("tap_count", neighbors.shape(1));
}

// The sums of the counts before each position, and then their total.
void scan(const array& counts, const array& sums, bool is_result, mx::Stream stream) {
  constexpr int64_t kMostChunks = 1024, kLeastSpan = 512;
  const int64_t span =
      std::max(kLeastSpan, cpu::round_up(ceil_div(sums.size(), kMostChunks), kThreads));
  const array totals = unallocated({static_cast<int>(ceil_div(sums.size(), span))}, mx::int32);
  const auto launch_of = [&](const char* kernel) -> Launch {
    return Launch(kernel, stream)
        .input("counts", counts)
        .size("size", counts.size())
        .size("span", span);
  };
  launch_of("scan_totals").temporary("out", totals).run(1, totals.size());
  Launch launch = launch_of("scan").input("chunk_totals", totals);
  (is_result ? launch.output("out", sums) : launch.temporary("out", sums)).run(1, totals.size());
}

void hash_coordinates(const HashCoordinates& op, const Evaluation& in) {
  const Arrays& out = in.outputs;
  const int capacity = in[op.kCoords].shape(0);
  const auto launch_of = [&](const char* kernel) -> Launch {
    return on_table(kernel, out[0], op.stride, in.stream)
        .input("coords", in[op.kCoords])
        .input("active", in[op.kActive])
        .size("capacity", capacity);
  };
  const array claims = unallocated(out[0].shape(), mx::int32);
  const array firsts = unallocated({capacity}, mx::int32);
  const array is_first = unallocated({capacity}, mx::int32);
  const array ranks = unallocated({capacity + 1}, mx::int32);
  launch_of("hash_claim").atomic().temporary("claims", claims).run_items(capacity);
  launch_of("hash_firsts")
      .input("claims", claims)
      .temporary("firsts", firsts)
      .temporary("is_first", is_first)
      .run_items(capacity);
  scan(is_first, ranks, false, in.stream);
  launch_of("hash_finish")
      .input("claims", claims)
      .input("firsts", firsts)
      .input("ranks", ranks)
      .output("table", out[0])
      .output("distinct", out[1])
      .output("inverse", out[2])
      .output("count", out[3])
      .run_items(out[0].size());
}

void find_neighbors(const FindNeighbors& op, const Evaluation& in) {
  on_table("find_neighbors", in[op.kTable], op.stride, in.stream)
      .input("table", in[op.kTable])
      .input("hashed", in[op.kHashed])
      .input("centers", in[op.kOutputs])
      .input("active", in[op.kActive])
      .input("offsets", in[op.kOffsets])
      .size("rows", in.outputs[0].shape(0))
      .size("tap_count", in.outputs[0].shape(1))
      .output("out", in.outputs[0])
      .run_items(in.outputs[0].size());
}

void count_neighbors(const CountNeighbors&, const Evaluation& in) {
  const array counts = unallocated({in[0].shape(0)}, mx::int32);
  on_neighbors("count_neighbors", in[0], in.stream)
      .temporary("out", counts)
      .run_items(counts.size());
  scan(counts, in.outputs[0], true, in.stream);
}

void list_neighbors(const ListNeighbors& op, const Evaluation& in) {
  on_neighbors("list_neighbors", in[op.kNeighbors], in.stream)
      .input("indptr", in[op.kIndptr])
      .size("capacity", in.outputs[0].size())
      .output("sources", in.outputs[0])
      .output("taps", in.outputs[1])
      .run_items(std::max(in[op.kNeighbors].shape(0), in.outputs[0].shape(0)));
}

// One check covers all four.
constexpr ChooseLayout kNone = always<Layout::stored>;
const KernelFor<HashCoordinates> hash_kernel(hash_coordinates, kNone, "coordinates");
const KernelFor<FindNeighbors> find_kernel(find_neighbors, kNone, "coordinates");
const KernelFor<CountNeighbors> count_kernel(count_neighbors, kNone, "coordinates");
const KernelFor<ListNeighbors> list_kernel(list_neighbors, kNone, "coordinates");

}  // namespace
}  // namespace sparse::metal
