#include "backend/cpu/structure/interpolation.h"

#include "backend/cpu/runtime/partition.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {

template <class T>
void interpolation_weights(
    const Compressed& a, const T* values, const Compressed& sources, int32_t fewest, T* direct,
    T* out) {
  const auto& kernels = vector_kernels<InterpolationKernels>(
      std::is_same_v<T, double> ? ValueType::float64 : ValueType::float32);
  const RowRuns runs(a, 8192);
  for (const auto pass : {kernels.direct, kernels.weights}) {
    parallel_for(runs.size(), threads_for(4.0 * a.size), [&](int64_t run, int) {
      const auto [begin, end] = runs[run];
      pass({a, sources, values, begin, end, fewest, direct, out});
    });
  }
}

template void interpolation_weights(
    const Compressed&, const float*, const Compressed&, int32_t, float*, float*);
template void interpolation_weights(
    const Compressed&, const double*, const Compressed&, int32_t, double*, double*);

}  // namespace sparse::cpu
