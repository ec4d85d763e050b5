#include "core/device.h"

#include <atomic>

#include "mlx/backend/metal/metal.h"

namespace sparse {
namespace {

constexpr StreamPolicy kDefaultPolicy;
std::atomic<const StreamPolicy*> current_policy = &kDefaultPolicy;

}  // namespace

bool StreamPolicy::is_gpu(mx::Stream stream) const {
  // MLX's other GPU back end is CUDA, for which there are no kernels.
  return stream.device == mx::Device::gpu && mx::metal::is_available();
}

mx::Stream StreamPolicy::cpu_stream(mx::Stream asked) const {
  return asked.device == mx::Device::cpu ? asked : mx::default_stream(mx::Device::cpu);
}

const StreamPolicy& stream_policy() {
  return *current_policy;
}

void set_stream_policy(const StreamPolicy* policy) {
  current_policy = policy ? policy : &kDefaultPolicy;
}

}  // namespace sparse
