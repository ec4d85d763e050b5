#include "backend/cpu/channels.h"

#include <algorithm>
#include <cstring>

#include "backend/cpu/runtime/scratch.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {

void channel_affine(
    const Kernels& kernels, const ChannelOperands& in, int64_t rows, int64_t active, char* out) {
  const int64_t row_bytes = in.width * kernels.value_size;
  parallel_ranges(active, in.width, [&](int64_t begin, int64_t end) {
    kernels.channel_affine(in, begin, end, out);
  });
  std::memset(out + active * row_bytes, 0, (rows - active) * row_bytes);
}

void channel_sums(const Kernels& kernels, const ChannelOperands& in, int64_t active, char* out) {
  const int64_t runs = ceil_div(active, kRunRows), size = 2 * in.width;
  const int64_t run_bytes = round_up(size * kernels.real_size, kCacheLine);
  const auto partials = allocate(runs * run_bytes);
  parallel_ranges(runs, kRunRows * in.width, [&](int64_t run, int64_t end) {
    for (; run < end; ++run) {
      kernels.channel_sums(
          in, run * kRunRows, std::min(active, (run + 1) * kRunRows),
          partials.get() + run * run_bytes);
    }
  });
  const ValueType real = kernels.real_size == 8 ? ValueType::float64 : ValueType::float32;
  cpu::kernels(real).sum_partials(partials.get(), runs, run_bytes / kernels.real_size, size, out);
}

}  // namespace sparse::cpu
