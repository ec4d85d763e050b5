// Loaded ahead of MLX's CPU build, this makes it report a Metal GPU. Graphs are then built on GPU
// streams, so MLX's own refusals fire, and each evaluation borrows a CPU stream to run them.
#include <dlfcn.h>

#include <atomic>
#include <sstream>
#include <unordered_set>

#include "mlx/backend/gpu/device_info.h"
#include "mlx/backend/metal/metal.h"
#include "mlx/primitives.h"
#include "mlx/transforms.h"
#include "mlx/utils.h"

using namespace mlx::core;

namespace {

// Told of each evaluation, with a line for each primitive. It answers whether to run them.
using Listener = bool (*)(bool blocking, const char* primitives);
std::atomic<Listener> listener = nullptr;

template <class Function>
Function* original(const char* symbol) {
  void* address = dlsym(dlopen("libmlx.so", RTLD_NOW | RTLD_NOLOAD), symbol);
  if (address == nullptr) throw std::logic_error(std::string("MLX does not export ") + symbol);
  return reinterpret_cast<Function*>(address);
}

bool is_pending(const array& a) {
  return a.status() == array::Status::unscheduled && a.has_primitive();
}

// One output of each primitive that has yet to run.
std::vector<array> pending(std::vector<array> unvisited) {
  std::vector<array> found;
  std::unordered_set<uintptr_t> seen;
  while (!unvisited.empty()) {
    const array a = std::move(unvisited.back());
    unvisited.pop_back();
    if (!is_pending(a) || !seen.insert(a.id()).second) continue;
    for (const array& sibling : a.siblings()) seen.insert(sibling.id());
    unvisited.insert(unvisited.end(), a.inputs().begin(), a.inputs().end());
    found.push_back(a);
  }
  return found;
}

// MLX's Metal back end raises for these only when it comes to run them.
void refuse_what_metal_lacks(const array& a) {
  const std::string name = a.primitive().name();
  const Dtype dtype = a.inputs().empty() ? a.dtype() : a.inputs()[0].dtype();
  const bool complex_sum = dtype == complex64 && name.ends_with("Sum");
  const bool wide_scatter = name.starts_with("Scatter") && a.itemsize() == 8 && !complex_sum;
  static const std::unordered_set<std::string> cpu_only{
      "AllGather", "AllReduce", "Load", "Recv", "Send"};
  if (wide_scatter || (name == "ArgReduce" && dtype == complex64) || cpu_only.contains(name)) {
    std::ostringstream message;
    message << "[simulator] Metal has no " << name << " for " << dtype << ".";
    throw std::invalid_argument(message.str());
  }
}

std::string describe(const std::vector<array>& graph) {
  const auto key = [](const array& a) {
    uintptr_t least = a.id();
    for (const array& sibling : a.siblings()) least = std::min(least, sibling.id());
    return least;
  };
  std::ostringstream text;
  for (const array& a : graph) {
    text << a.primitive().name() << '|' << (a.primitive().device() == Device::gpu) << '|'
         << a.size() << '|' << key(a);
    for (const array& input : a.inputs()) {
      if (is_pending(input)) text << '|' << key(input);
    }
    text << '\n';
  }
  return text.str();
}

// Puts primitives on the CPU while it lives. A compiled function uses them again afterwards.
struct Borrowed {
  std::vector<std::shared_ptr<Primitive>> primitives;

  void move_to(Device::DeviceType type) const {
    for (const auto& each : primitives) const_cast<Stream&>(each->stream()).device.type = type;
  }
  ~Borrowed() { move_to(Device::gpu); }
};

void evaluate(std::vector<array> outputs, void (*run)(std::vector<array>), bool blocking) {
  Borrowed borrowed;
  std::vector<array> graph = pending(outputs);
  for (const array& a : graph) {
    if (a.primitive().device() != Device::gpu) continue;
    refuse_what_metal_lacks(a);
    borrowed.primitives.push_back(a.primitive_ptr());
  }
  const Listener tell = listener;
  if (tell && !graph.empty() && !tell(blocking, describe(graph).c_str())) return;
  graph.clear();  // or no intermediate result could be freed
  borrowed.move_to(Device::cpu);
  run(std::move(outputs));
}

}  // namespace

extern "C" void gpu_default_listen(Listener given) {
  listener = given;
}

namespace mlx::core {

bool metal::is_available() {
  return true;
}

bool gpu::is_available() {
  return true;
}

int gpu::device_count() {
  return 1;
}

using DeviceInfo = std::unordered_map<std::string, std::variant<std::string, size_t>>;

const DeviceInfo& gpu::device_info(int) {
  static const DeviceInfo info{{"device_name", std::string("simulator")}};
  return info;
}

Stream new_stream(Device device) {
  static auto* make = original<Stream(Device)>("_ZN3mlx4core10new_streamENS0_6DeviceE");
  return Stream(make(Device::cpu).index, device);
}

void synchronize(Stream stream) {
  static auto* wait = original<void(Stream)>("_ZN3mlx4core11synchronizeENS0_6StreamE");
  wait(Stream(stream.index, Device::cpu));
}

void eval(std::vector<array> outputs) {
  static auto* run =
      original<void(std::vector<array>)>("_ZN3mlx4core4evalESt6vectorINS0_5arrayESaIS2_EE");
  evaluate(std::move(outputs), run, true);
}

void async_eval(std::vector<array> outputs) {
  static auto* run =
      original<void(std::vector<array>)>("_ZN3mlx4core10async_evalESt6vectorINS0_5arrayESaIS2_EE");
  evaluate(std::move(outputs), run, false);
}

}  // namespace mlx::core
