// The seam between operations and back ends: a back end adds its kernels to each operation's table,
// and the stream decides which of them runs.
#pragma once

#include <atomic>
#include <functional>

#include "core/errors.h"
#include "mlx/backend/metal/metal.h"

namespace sparse {

struct Call;
struct Evaluation;

enum class Device { cpu, gpu };

// How a kernel reads a pattern. The core builds and keeps a grouping for any that is not stored.
enum class Layout { stored, by_row, by_column, sorted_by_row, sorted_by_column };
using ChooseLayout = Layout (*)(const Call&, int pattern);

template <Layout Fixed>
Layout always(const Call&, int) {
  return Fixed;
}

// Indices that a kernel derives from the call's structure, if it needs any.
using ChoosePlan = std::optional<array> (*)(const Call&);

struct Kernel {
  // Allocates the outputs and schedules the work. Null if the device has no kernel.
  std::function<void(const Evaluation&)> launch;
  ChooseLayout layout = always<Layout::stored>;
  // If set, whether the kernel can be trusted with this type on this machine.
  std::function<bool(mx::Dtype)> usable;
  ChoosePlan plan = nullptr;
};

// What each stream stands for. Tests replace it, to run the GPU's kernels under a CPU default.
struct StreamPolicy {
  virtual mx::Stream resolve(mx::StreamOrDevice asked) const { return mx::to_stream(asked); }
  virtual bool is_gpu(mx::Stream stream) const {
    // MLX's other GPU back end is CUDA, for which there are no kernels.
    return stream.device == mx::Device::gpu && mx::metal::is_available();
  }
  // Where work goes that the GPU cannot do.
  virtual mx::Stream cpu_stream(mx::Stream asked) const {
    return asked.device == mx::Device::cpu ? asked : mx::default_stream(mx::Device::cpu);
  }
};

inline constexpr StreamPolicy kDefaultPolicy;
inline std::atomic<const StreamPolicy*> stream_policy = &kDefaultPolicy;

// For stock operations that go with a kernel of the CPU.
inline mx::Stream cpu_stream(mx::StreamOrDevice asked) {
  const StreamPolicy& policy = *stream_policy;
  return policy.cpu_stream(policy.resolve(asked));
}

}  // namespace sparse
