#include "ops/join_channels.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

const KernelFor<JoinChannels> join_channels_kernel([](const JoinChannels&, Launch& in) -> Task {
  struct Part {
    const char* data;
    int64_t width, row_step, step;  // bytes
  };
  const array& out = in.call.outputs[0];
  const int64_t size = out.itemsize(), rows = out.shape(0), row_bytes = out.shape(1) * size;
  std::vector<Part> parts;
  for (const auto& a : in.call.operands) {
    if (a->size() == 0) continue;
    parts.push_back(
        {a->data<char>(), a->shape(1) * size, a->strides(0) * size, a->strides(1) * size});
  }
  const auto copy = [=, data = in.output<char>()](int64_t row, int64_t end) {
    for (char* to = data + row * row_bytes; row < end; ++row) {
      for (const Part& part : parts) {
        const char* from = part.data + row * part.row_step;
        const int64_t run = part.step == size ? part.width : size;
        for (const char* stop = to + part.width; to < stop; to += run, from += part.step) {
          std::copy_n(from, run, to);
        }
      }
    }
  };
  if (rows == 1 &&
      std::ranges::all_of(parts, [=](const Part& part) { return part.step == size; })) {
    return [=, data = in.output<char>()] {
      for (char* to = data; const Part& part : parts) {
        parallel_ranges(part.width, 1 / 16.0, [&](int64_t begin, int64_t end) {
          std::copy(part.data + begin, part.data + end, to + begin);
        });
        to += part.width;
      }
    };
  }
  return [=] { parallel_ranges(rows, row_bytes / 4.0, copy); };
});

}  // namespace
}  // namespace sparse::cpu
