#include "backend/metal/products.h"

#include <bit>

namespace sparse::metal {
namespace {

using cpu::ceil_div;

constexpr int kLaneBits = 5, kThreadBits = std::countr_zero<unsigned>(kThreads);
// Enough threadgroups to fill the largest GPU several times over.
constexpr int64_t kBusyGroups = 2048;

// The exponent of the least power of two that is at least `count`, but no more than `most`.
int bits_for(int64_t count, int most) {
  return std::min<int>(std::bit_width<uint64_t>(std::max<int64_t>(count, 1) - 1), most);
}

int64_t mean_length(const Sparsity& sparsity) {
  return ceil_div(sparsity.size(), std::max(sparsity.rows(), 1));
}

mx::Dtype wide(mx::Dtype dtype) {
  return mx::promote_types(dtype, mx::float32);
}

mx::Shape extended(mx::Shape shape, std::initializer_list<int64_t> extents) {
  for (int64_t extent : extents) shape.push_back(static_cast<int>(extent));
  return shape;
}

Call call_of(const char* kernel, const Job& job) {
  Call call(kernel, job.stream, job.batch);
  return call.constant("T", job.operands[0].dtype());
}

// For a kernel that walks the rows.
Call call_on_rows(const char* kernel, const Job& job) {
  return call_of(kernel, job)
      .input("indptr", job.by_row->indptr)
      .input("indices", job.by_row->indices)
      .input("order", job.by_row->order, mx::int32)
      .size("rows", job.sparsity.rows());
}

// For a kernel that walks the entries as they are stored.
Call call_on_entries(const char* kernel, const Job& job) {
  const Layout& layout = job.sparsity.layout();
  return call_of(kernel, job)
      .input("outer", job.outer)
      .size("compressed", layout.compressed)
      .size("rows", layout.rows)
      .size("size", layout.size);
}

// Launches 2^across_bits threads side by side on each row's channels, times 2^along_bits.
void run_on_rows(Call& call, int64_t rows, int64_t width, int across_bits, int along_bits = 0) {
  call.size("across_bits", across_bits)
      .run(
          ceil_div(width, 1 << across_bits),
          ceil_div(rows << (across_bits + along_bits), kThreads));
}

// `partials` is (batch..., chunks, height, width).
void sum_partials(const array& partials, const array& out, mx::Stream stream) {
  Call("sum_partials", stream, mx::Shape(partials.shape().begin(), partials.shape().end() - 3))
      .constant("T", out.dtype())
      .input("partials", partials)
      .size("chunks", partials.shape(-3))
      .size("height", partials.shape(-2))
      .size("width", partials.shape(-1))
      .output("out", out)
      .run_items(int64_t{partials.shape(-2)} * partials.shape(-1));
}

// How the channels of a relation product are split, and whether matrix tiles suit them.
struct Channels {
  int groups, depth, breadth;
  bool tiled;
  int columns;  // of a tile

  Channels(const Job& job, int groups)
      : groups(groups),
        depth(job.operands[0].shape(-1) / groups),
        breadth(job.out.shape(-1) / groups),
        tiled(job.out.dtype() != mx::complex64 && breadth >= 8),
        columns(breadth > 32 ? 64 : 32) {}

  int64_t tiles_across() const { return groups * ceil_div(breadth, columns); }

  void describe_to(Call& call) const {
    call.size("groups", groups).size("depth", depth).size("breadth", breadth);
    if (tiled) call.constant("COLUMNS", columns);
  }
};

Call call_on_channels(const char* kernel, const ChannelSlots::Operands& in, mx::Stream stream) {
  const array& x = *in[ChannelSlots::kX];
  return Call(kernel, stream)
      .input("x", x)
      .input("other", in[ChannelSlots::kOther], x.dtype())
      .input("gate", in[ChannelSlots::kGate], x.dtype())
      .input("centre", in[ChannelSlots::kCentre], mx::float32)
      .input("active", in[ChannelSlots::kActive], mx::int32)
      .size("rows", x.shape(0))
      .size("width", x.shape(1));
}

}  // namespace

void spmm(const Job& job) {
  const mx::Dtype dtype = job.out.dtype();
  const int width = job.out.shape(-1), segments = job.sparsity.size() / kSegment;
  // Several columns for each lane spread the cost of reading an entry, and keep loads in flight.
  const int columns = width >= 32 ? 4 : 1;
  const int across_bits = bits_for(ceil_div(width, columns), kLaneBits);

  const auto pass = [&](const array& out, bool segmenting, const Optional& partials) {
    const int64_t targets = out.shape(-2),
                  length = segmenting ? kSegment : mean_length(job.sparsity);
    const int along_bits = bits_for(length / 2, kLaneBits - across_bits);
    Call call = call_on_rows("spmm", job);
    call.constant("COLUMNS", columns)
        .matrix("x", job.operands[0])
        .operand("values", job.optional(1), dtype, 1)
        .input("partials", partials, wide(dtype))
        .size("width", width)
        .size("targets", targets)
        .size("segments", segments)
        .size("segmenting", segmenting)
        .size("along_bits", along_bits);
    segmenting ? call.temporary("out", out) : call.output("out", out);
    run_on_rows(call, targets, ceil_div(width, columns), across_bits, along_bits);
  };

  Optional partials;
  if (job.sparsity.longest_row() > kLongRow) {
    partials = unallocated(extended(job.batch, {segments, width}), wide(dtype));
    pass(*partials, true, std::nullopt);
  }
  pass(job.out, false, partials);
}

void sddmm(const Job& job) {
  const int width = job.operands[0].shape(-1);
  call_on_entries("sddmm", job)
      .input("inner", job.inner)
      .matrix("a", job.operands[job.sparsity.transposed])
      .matrix("b", job.operands[!job.sparsity.transposed])
      .size("width", width)
      .size("across_bits", bits_for(width / 8, kLaneBits))
      .output("out", job.out)
      .run_items(job.sparsity.size());
}

void segment_argmax(const Job& job, bool give_columns) {
  const int width = job.out.shape(-1);
  // Global pooling has few rows, and long ones, so those take threads away from the channels.
  const int along_bits = bits_for(mean_length(job.sparsity) / 16, kLaneBits);
  Call call = call_on_rows("segment_argmax", job);
  call.matrix("x", job.operands[0])
      .operand("values", job.optional(1), job.operands[0].dtype(), 1)
      .size("width", width)
      .size("along_bits", along_bits)
      .size("give_columns", give_columns)
      .output("out", job.out);
  const int across_bits = bits_for(width, std::min(kLaneBits, kThreadBits - along_bits));
  run_on_rows(call, job.sparsity.rows(), width, across_bits, along_bits);
}

void masked_spgemm(const Job& job) {
  const auto& factors = job.sparsity.factors;
  const int along_bits =
      bits_for(std::min(mean_length(factors[0]), mean_length(factors[1])) / 8, kLaneBits);
  call_on_entries("masked_spgemm", job)
      .input("inner", job.inner)
      .input("a_indptr", job.factors[0].indptr)
      .input("a_indices", job.factors[0].indices)
      .input("a_order", job.factors[0].order.value())
      .input("b_indptr", job.factors[1].indptr)
      .input("b_indices", job.factors[1].indices)
      .input("b_order", job.factors[1].order.value())
      .operand("a", job.operands[0], 1)
      .operand("b", job.operands[1], 1)
      .size("transposed", job.sparsity.transposed)
      .size("along_bits", along_bits)
      .output("out", job.out)
      .run_items(int64_t{job.sparsity.size()} << along_bits);
}

void relation_matmul(const Job& job, int groups) {
  const Channels channels(job, groups);
  const int rows = job.sparsity.rows(), width = job.out.shape(-1);
  Call call = call_on_rows(channels.tiled ? "relation_matmul_tiled" : "relation_matmul", job);
  call.input("taps", *job.taps)
      .operand("x", job.operands[0], 2)
      .operand("weights", job.operands[1], 3)
      .operand("bias", job.optional(2), job.out.dtype(), 1)
      .size("tap_count", job.sparsity.tap_count)
      .output("out", job.out);
  channels.describe_to(call);
  if (channels.tiled) return call.run(channels.tiles_across(), ceil_div(rows, 32));
  run_on_rows(call, rows, width, bits_for(width, kLaneBits));
}

void relation_outer(const Job& job, int groups) {
  const Layout& layout = job.sparsity.layout();
  array entry_rows = job.outer;
  if (layout.compressed) {
    entry_rows = unallocated({layout.size}, mx::int32);
    Call("expand_rows", job.stream)
        .input("indptr", job.outer)
        .size("rows", layout.rows)
        .size("size", layout.size)
        .temporary("out", entry_rows)
        .run_items(layout.size);
  }

  // The entries are cut into as few chunks as keep the GPU busy, since each has its own sums.
  const Channels channels(job, groups);
  const int64_t taps = job.sparsity.tap_count, width = job.out.shape(-1);
  const int64_t tiles = channels.tiled ? channels.tiles_across() * ceil_div(channels.depth, 32)
                                       : ceil_div(channels.depth * width, kThreads);
  const int64_t size = std::max(layout.size, 1), wanted = ceil_div(kBusyGroups, tiles * taps);
  const int64_t span = std::min(cpu::round_up(ceil_div(size, wanted), kQueue), size);
  const int64_t chunks = ceil_div(size, span);
  const array partials = unallocated(
      extended(job.batch, {chunks, taps * channels.depth, width}), wide(job.out.dtype()));

  const bool transposed = job.sparsity.transposed;
  Call call = call_on_entries(channels.tiled ? "relation_outer_tiled" : "relation_outer", job);
  call.input("taps", *job.taps)
      .input("a_rows", transposed ? entry_rows : job.inner)
      .input("b_rows", transposed ? job.inner : entry_rows)
      .operand("a", job.operands[0], 2)
      .operand("b", job.operands[1], 2)
      .size("tap_count", taps)
      .size("span", span)
      .size("chunks", chunks)
      .temporary("partials", partials);
  channels.describe_to(call);
  call.run(tiles, chunks * taps);
  sum_partials(partials, job.out, job.stream);
}

void channel_affine(
    const ChannelSlots::Operands& in, bool rectify, const array& out, mx::Stream stream) {
  Call call = call_on_channels("channel_affine", in, stream);
  call.input("scale", in[ChannelSlots::kScale], mx::float32)
      .input("shift", in[ChannelSlots::kShift], mx::float32)
      .size("rectify", rectify)
      .output("out", out);
  run_on_rows(call, out.shape(0), out.shape(1), bits_for(out.shape(1), kLaneBits));
}

void channel_sums(const ChannelSlots::Operands& in, const array& out, mx::Stream stream) {
  constexpr int64_t kMostChunks = 512, kLeastSpan = 128;
  const int64_t rows = std::max(in[ChannelSlots::kX]->shape(0), 1), width = out.shape(1);
  const int64_t span = std::max(kLeastSpan, ceil_div(rows, kMostChunks));
  const int across_bits = bits_for(width, kLaneBits);
  const array partials = unallocated(extended({}, {ceil_div(rows, span), 2, width}), mx::float32);
  call_on_channels("channel_sums", in, stream)
      .size("span", span)
      .size("across_bits", across_bits)
      .temporary("partials", partials)
      .run(ceil_div(width, 1 << across_bits), partials.shape(0));
  sum_partials(partials, out, stream);
}

}  // namespace sparse::metal
