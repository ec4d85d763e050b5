#include "backend/simulator/dispatch.h"

#include <cstring>
#include <map>
#include <mutex>

#include "core/memory.h"
#include "mlx/backend/common/utils.h"
#include "mlx/backend/cpu/encoder.h"
#include "mlx/export.h"

namespace sparse::metal {
namespace {

// Beyond this the simulator refuses a buffer as Metal's allocator does.
constexpr size_t kLargestBuffer = size_t{8} << 30;

// The start of the state of MLX's CustomKernel.
enum { kName, kSource, kHash, kGrid, kThreadgroup = kGrid + 3 };

std::vector<mx::StateT> record(
    const std::function<Arrays(const Arrays&)>& plan, const Arrays& stand_ins) {
  std::vector<mx::StateT> state;
  const auto note = [&](const mx::ExportCallbackInput& entry) {
    const auto name = entry.find("name");
    if (name != entry.end() && std::get<std::string>(name->second) == "CustomKernel") {
      state = std::get<std::vector<mx::StateT>>(entry.at("arguments"));
    }
  };
  mx::export_function(note, plan, stand_ins);
  return state;
}

const void* compiled(const std::string& name, const std::string& source) {
  static auto& mutex = *new std::mutex;
  static auto& kernels = *new std::map<std::string, const void*>;
  std::unique_lock lock(mutex);
  if (const void* known = kernels[name]) return known;
  lock.unlock();
  char message[4096] = "";
  const void* kernel =
      simulator.load()->compile(name.c_str(), source.c_str(), message, sizeof(message));
  if (kernel == nullptr) fail<std::runtime_error>("metal", name, " does not compile: ", message);
  lock.lock();
  return kernels[name] = kernel;
}

// An array as the stream's thread may hold it.
struct View {
  std::shared_ptr<const void> owner;
  SimulatedBuffer buffer;
  bool row_major;
  mx::Shape shape;
  mx::Strides strides;
};

View view_of(const array& a) {
  return {
      a.data_shared_ptr(),
      {data_of<char>(a), static_cast<int64_t>(a.nbytes()), static_cast<int64_t>(a.itemsize())},
      a.flags().row_contiguous,
      a.shape(),
      a.strides()};
}

// MLX does the same before a launch.
std::vector<char> row_major_copy(const View& view) {
  const auto [data, bytes, itemsize] = view.buffer;
  std::vector<char> copy(bytes);
  for (int64_t i = 0; i < bytes / itemsize; ++i) {
    const int64_t from = mx::elem_to_loc(static_cast<int>(i), view.shape, view.strides);
    std::memcpy(copy.data() + i * itemsize, data + from * itemsize, itemsize);
  }
  return copy;
}

}  // namespace

void simulate(
    const std::function<Arrays(const Arrays&)>& plan, const Arrays& stand_ins,
    const std::vector<std::optional<array>>& inputs, Arrays& outputs, bool zeroed,
    mx::Stream stream) {
  const std::vector<mx::StateT> state = record(plan, stand_ins);
  SimulatedLaunch launch{
      .kernel = compiled(
          std::get<std::string>(state.at(kName)), std::get<std::string>(state.at(kSource))),
      .inputs = static_cast<int32_t>(inputs.size()),
      .outputs = static_cast<int32_t>(outputs.size()),
      .zeroed = zeroed};
  for (int axis = 0; axis < 3; ++axis) {
    launch.grid[axis] = std::get<int>(state.at(kGrid + axis));
    launch.threadgroup[axis] = std::get<int>(state.at(kThreadgroup + axis));
  }

  std::vector<View> views;
  for (const auto& input : inputs) {
    views.push_back(input ? view_of(*input) : View{.buffer = {nullptr, 0, 1}, .row_major = true});
  }
  for (array& output : outputs) {
    if (output.nbytes() > kLargestBuffer) {
      fail<std::runtime_error>("metal::malloc", "cannot allocate ", output.nbytes(), " bytes.");
    }
    allocate_output(output);
    views.push_back(view_of(output));
  }
  mx::cpu::get_command_encoder(stream).dispatch(
      [launch, views = std::move(views), run = simulator.load()->run]() mutable {
        std::vector<std::vector<char>> copies;
        std::vector<SimulatedBuffer> buffers;
        for (const View& view : views) {
          buffers.push_back(view.buffer);
          if (!view.row_major)
            buffers.back().data = copies.emplace_back(row_major_copy(view)).data();
        }
        launch.buffers = buffers.data();
        run(&launch);
      });
}

}  // namespace sparse::metal
