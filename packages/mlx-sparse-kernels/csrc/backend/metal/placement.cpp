#include "backend/metal/placement.h"

#include <atomic>
#include <map>
#include <mutex>

#include "mlx/backend/metal/metal.h"

namespace sparse {
namespace {

std::atomic<bool> gpu_preferred = false;
std::atomic<const metal::Simulator*> installed_simulator = nullptr;
std::atomic<metal::Verifier> verifier = nullptr;

// While the GPU is preferred, the one stream that still means the CPU.
mx::Stream host_stream() {
  thread_local const mx::Stream stream = mx::new_stream(mx::Device::cpu);
  return stream;
}

bool names_cpu(const mx::StreamOrDevice& stream) {
  if (const auto* device = std::get_if<mx::Device>(&stream)) return *device == mx::Device::cpu;
  const auto* type = std::get_if<mx::Device::DeviceType>(&stream);
  return type != nullptr && *type == mx::Device::cpu;
}

}  // namespace

mx::Stream cpu_stream(mx::StreamOrDevice stream) {
  if (gpu_preferred) return host_stream();
  const mx::Stream chosen = mx::to_stream(stream);
  return chosen.device == mx::Device::cpu ? chosen : mx::default_stream(mx::Device::cpu);
}

namespace metal {

bool is_gpu(mx::Stream stream) {
  // MLX's other GPU back end is CUDA, for which there are no kernels.
  if (stream.device == mx::Device::gpu) return mx::metal::is_available();
  return simulator() != nullptr && gpu_preferred && stream != host_stream();
}

mx::Stream choose_stream(const char* operation, mx::Dtype dtype, mx::StreamOrDevice asked) {
  mx::Stream stream = mx::to_stream(asked);
  if (gpu_preferred) {
    if (names_cpu(asked) || stream == host_stream()) return host_stream();
    if (simulator() == nullptr) stream = mx::default_stream(mx::Device::gpu);
  }
  const bool usable = is_gpu(stream) && dtype != mx::float64 && passes_check(operation, dtype);
  return usable ? stream : cpu_stream(stream);
}

bool passes_check(const std::string& operation, mx::Dtype dtype) {
  thread_local bool verifying = false;
  static auto& mutex = *new std::mutex;
  static auto& verdicts = *new std::map<std::pair<std::string, mx::Dtype::Val>, bool>;
  if (verifying) return true;
  const std::pair key{operation, dtype.val()};
  {
    const std::lock_guard lock(mutex);
    if (const auto known = verdicts.find(key); known != verdicts.end()) return known->second;
  }
  // The verifier releases and takes the GIL, so no lock may be held across it.
  struct Scope {
    Scope() { verifying = true; }
    ~Scope() { verifying = false; }
  } scope;
  const bool passed = verifier.load()(operation, dtype);
  const std::lock_guard lock(mutex);
  return verdicts[key] = passed;
}

void set_verifier(Verifier function) {
  verifier = function;
}

void prefer_gpu(bool preferred) {
  gpu_preferred = preferred;
}

void set_simulator(const Simulator* simulator) {
  installed_simulator = simulator;
}

const Simulator* simulator() {
  return installed_simulator;
}

}  // namespace metal
}  // namespace sparse
