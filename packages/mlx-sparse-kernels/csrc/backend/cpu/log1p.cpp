#include "ops/log1p.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/runtime/instruction_sets.h"
#include "backend/cpu/runtime/log1p_kernels.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

const KernelFor<Log1p> log1p_kernel([](const Log1p&, Launch& in) -> Task {
  const auto type = in.call[0].dtype() == mx::float64 ? ValueType::float64 : ValueType::float32;
  return [kernel = vector_kernels<Log1pKernels>(type).log1p, x = in.operand(0), batch = in.batch(),
          out = in.output<char>()] {
    const int64_t length = x.extent(-1);
    parallel_ranges(count_of(batch) * length, 1, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t first = begin % length, count = std::min(end - begin, length - first);
        const char* const from = x.member(batch, begin / length) + first * x.value_size;
        kernel(from, count, out + begin * x.value_size);
        begin += count;
      }
    });
  };
});

}  // namespace
}  // namespace sparse::cpu
