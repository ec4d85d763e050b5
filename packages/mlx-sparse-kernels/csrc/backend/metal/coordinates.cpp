#include "backend/metal/coordinates.h"

#include <bit>

#include "backend/metal/call.h"

namespace sparse::metal {
namespace {

Call call_on_table(const char* kernel, const array& table, Triple stride, mx::Stream stream) {
  return Call(kernel, stream)
      .size("slot_bits", std::countr_zero(table.size() / 5 * 4))
      .size("step_x", stride[0])
      .size("step_y", stride[1])
      .size("step_z", stride[2]);
}

Call call_on_neighbors(const char* kernel, const array& neighbors, mx::Stream stream) {
  return Call(kernel, stream)
      .input("neighbors", neighbors)
      .size("rows", neighbors.shape(0))
      .size("tap_count", neighbors.shape(1));
}

// The sums of the counts before each position, and then their total.
void scan(const array& counts, const array& sums, bool is_result, mx::Stream stream) {
  constexpr int64_t kMostChunks = 1024, kLeastSpan = 512;
  const int64_t span =
      std::max(kLeastSpan, cpu::round_up(cpu::ceil_div(sums.size(), kMostChunks), kThreads));
  const array totals = unallocated({static_cast<int>(cpu::ceil_div(sums.size(), span))}, mx::int32);
  const auto call_of = [&](const char* kernel) -> Call {
    return Call(kernel, stream)
        .input("counts", counts)
        .size("size", counts.size())
        .size("span", span);
  };
  call_of("scan_totals").temporary("out", totals).run(1, totals.size());
  Call call = call_of("scan").input("chunk_totals", totals);
  (is_result ? call.output("out", sums) : call.temporary("out", sums)).run(1, totals.size());
}

}  // namespace

void hash_coordinates(Triple stride, const Arrays& in, const Arrays& out, mx::Stream stream) {
  const int capacity = in[0].shape(0);
  const auto call_of = [&](const char* kernel) -> Call {
    return call_on_table(kernel, out[0], stride, stream)
        .input("coords", in[0])
        .input("active", in[1])
        .size("capacity", capacity);
  };
  const array claims = unallocated(out[0].shape(), mx::int32);
  const array firsts = unallocated({capacity}, mx::int32);
  const array is_first = unallocated({capacity}, mx::int32);
  const array ranks = unallocated({capacity + 1}, mx::int32);
  call_of("hash_claim").atomic().temporary("claims", claims).run_items(capacity);
  call_of("hash_firsts")
      .input("claims", claims)
      .temporary("firsts", firsts)
      .temporary("is_first", is_first)
      .run_items(capacity);
  scan(is_first, ranks, false, stream);
  call_of("hash_finish")
      .input("claims", claims)
      .input("firsts", firsts)
      .input("ranks", ranks)
      .output("table", out[0])
      .output("distinct", out[1])
      .output("inverse", out[2])
      .output("count", out[3])
      .run_items(out[0].size());
}

void find_neighbors(Triple stride, const Arrays& in, const Arrays& out, mx::Stream stream) {
  call_on_table("find_neighbors", in[0], stride, stream)
      .input("table", in[0])
      .input("hashed", in[1])
      .input("centres", in[2])
      .input("active", in[3])
      .input("offsets", in[4])
      .size("rows", out[0].shape(0))
      .size("tap_count", out[0].shape(1))
      .output("out", out[0])
      .run_items(out[0].size());
}

void count_neighbors(const Arrays& in, const Arrays& out, mx::Stream stream) {
  const array counts = unallocated({in[0].shape(0)}, mx::int32);
  call_on_neighbors("count_neighbors", in[0], stream)
      .temporary("out", counts)
      .run_items(counts.size());
  scan(counts, out[0], true, stream);
}

void list_neighbors(const Arrays& in, const Arrays& out, mx::Stream stream) {
  call_on_neighbors("list_neighbors", in[0], stream)
      .input("indptr", in[1])
      .size("capacity", out[0].size())
      .output("sources", out[0])
      .output("taps", out[1])
      .run_items(std::max(in[0].shape(0), out[0].shape(0)));
}

}  // namespace sparse::metal
