// The two passes of a normalization.
#include <algorithm>
#include <cstring>

#include "backend/cpu/numeric/products.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

// channel_sums keeps sums of its own for each run of this many rows.
constexpr int64_t kRunRows = 1024;

int64_t active_rows(const ChannelOperands& in) {
  return in.active ? std::clamp<int64_t>(*in.active, 0, in.rows) : in.rows;
}

}  // namespace

Task channel_affine(const ChannelOperands& in, const Result& out) {
  return [=] {
    const int64_t active = active_rows(in), row_bytes = in.width * out.kernels.value_size;
    parallel_ranges(active, in.width, [&](int64_t begin, int64_t end) {
      out.kernels.channel_affine(in, begin, end, out.data);
    });
    std::memset(out.data + active * row_bytes, 0, (in.rows - active) * row_bytes);
  };
}

Task channel_sums(const ChannelOperands& in, const Result& out, Scratch& scratch) {
  const int64_t size = 2 * in.width, real_size = out.kernels.real_size;
  const Pieces partials = scratch.take_pieces(size * real_size, ceil_div(in.rows, kRunRows));
  return [=] {
    const int64_t active = active_rows(in), runs = ceil_div(active, kRunRows);
    parallel_ranges(runs, kRunRows * in.width, [&](int64_t run, int64_t end) {
      for (; run < end; ++run) {
        const int64_t first = run * kRunRows;
        out.kernels.channel_sums(in, first, std::min(active, first + kRunRows), partials[run]);
      }
    });
    out.real_kernels().sum_partials(
        partials.start, runs, partials.stride / real_size, size, out.data);
  };
}

}  // namespace sparse::cpu
