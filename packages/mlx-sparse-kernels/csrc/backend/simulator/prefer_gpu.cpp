#include "backend/simulator/dispatch.h"
#include "core/device.h"

namespace sparse::metal {
namespace {

// The one stream that still means the CPU.
mx::Stream host_stream() {
  thread_local const mx::Stream stream = mx::new_stream(mx::Device::cpu);
  return stream;
}

bool names_cpu(const mx::StreamOrDevice& stream) {
  if (const auto* device = std::get_if<mx::Device>(&stream)) return *device == mx::Device::cpu;
  const auto* type = std::get_if<mx::Device::DeviceType>(&stream);
  return type != nullptr && *type == mx::Device::cpu;
}

constexpr struct : StreamPolicy {
  mx::Stream resolve(mx::StreamOrDevice asked) const override {
    const mx::Stream stream = mx::to_stream(asked);
    if (names_cpu(asked) || stream == host_stream()) return host_stream();
    return simulator.load() ? stream : mx::default_stream(mx::Device::gpu);
  }
  bool is_gpu(mx::Stream stream) const override {
    if (stream.device == mx::Device::gpu) return StreamPolicy::is_gpu(stream);
    return simulator.load() && stream != host_stream();
  }
  mx::Stream cpu_stream(mx::Stream) const override { return host_stream(); }
} kGpuPreferred;

}  // namespace

void prefer_gpu(bool preferred) {
  stream_policy = preferred ? &kGpuPreferred : &kDefaultPolicy;
}

}  // namespace sparse::metal
