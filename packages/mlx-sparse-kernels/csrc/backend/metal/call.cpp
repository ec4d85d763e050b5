#include "backend/metal/call.h"

#include <map>
#include <mutex>

#include "backend/cpu/runtime/types.h"
#include "backend/metal/placement.h"
#include "backend/metal/simulation.h"
#include "ops/memory.h"

#ifdef __APPLE__
// From mlx/backend/metal/device.h, which would bring in Apple's headers for these two functions.
namespace mlx::core::metal {
class MLX_API CommandEncoder {
 public:
  void add_temporary(array);
};
MLX_API CommandEncoder& get_command_encoder(Stream);
}  // namespace mlx::core::metal
#endif

namespace sparse::metal {
namespace {

std::string text_of(const std::string& file) {
  static constexpr std::pair<const char*, const char*> kFiles[] = {
#include "metal_sources.inc"
  };
  for (const auto& [name, text] : kFiles) {
    if (file == name) return text;
  }
  fail<std::logic_error>("metal", file, " was not embedded.");
}

std::string header() {
  std::string text;
  for (const auto& [name, value] :
       {std::pair{"THREADS", kThreads},
        {"SEGMENT", kSegment},
        {"LONG_ROW", kLongRow},
        {"QUEUE", kQueue}}) {
    text += std::string("#define ") + name + " " + std::to_string(value) + "\n";
  }
  return text + text_of("platform.h") + text_of("common.h") + text_of("table.h");
}

// Metal does not retain the buffers of a command, and MLX does so only for those of the graph.
void keep_until_run([[maybe_unused]] const array& a, [[maybe_unused]] mx::Stream stream) {
#ifdef __APPLE__
  if (stream.device == mx::Device::gpu) mx::metal::get_command_encoder(stream).add_temporary(a);
#endif
}

int64_t members_of(const mx::Shape& batch) {
  int64_t members = 1;
  for (int extent : batch) members *= extent;
  return members;
}

// Where an operand's data for one member of the batch starts, once it is row-major.
int64_t start_of(const array& a, int core_rank, const mx::Shape& batch, int64_t member) {
  int axis = static_cast<int>(a.ndim()) - core_rank;
  int64_t start = 0, stride = 1;
  for (int core = axis; core < std::ssize(a.shape()); ++core) stride *= a.shape(core);
  for (auto extent = batch.rbegin(); axis-- > 0; member /= *extent++) {
    if (a.shape(axis) > 1) start += member % *extent * stride;
    stride *= a.shape(axis);
  }
  return start;
}

}  // namespace

Call& Call::input(const char* name, const array& a) {
  inputs_.push_back({name, a.size() > 0 ? Optional(a) : std::nullopt, a.dtype()});
  return *this;
}

Call& Call::input(const char* name, const Optional& a, mx::Dtype dtype) {
  sizes_.emplace_back(std::string("has_") + name, a.has_value());
  if (a) return input(name, *a);
  inputs_.push_back({name, std::nullopt, dtype});
  return *this;
}

Call& Call::operand(const char* name, const array& a, int core_rank) {
  input(name, a).inputs_.back().core_rank = core_rank;
  return *this;
}

Call& Call::operand(const char* name, const Optional& a, mx::Dtype dtype, int core_rank) {
  input(name, a, dtype).inputs_.back().core_rank = core_rank;
  return *this;
}

Call& Call::matrix(const char* name, const array& a) {
  const bool repeats = a.size() > 0 && a.shape(-2) > 1 && a.strides()[a.ndim() - 2] == 0;
  sizes_.emplace_back(std::string(name) + "_step", repeats ? 0 : a.shape(-1));
  if (!repeats) return operand(name, a, 2);
  mx::Shape shape = a.shape();
  shape[a.ndim() - 2] = 1;
  array one_row = unallocated(std::move(shape), a.dtype());
  one_row.copy_shared_buffer(a, a.strides(), {false, false, false}, a.data_size());
  return operand(name, one_row, 2);
}

Call& Call::size(const char* name, int64_t value) {
  if (value > INT32_MAX) {
    fail<std::overflow_error>(kernel_, name, " is ", value, ", which is too large for the GPU.");
  }
  sizes_.emplace_back(name, value);
  return *this;
}

Call& Call::constant(const char* name, mx::fast::TemplateArg value) {
  constants_.emplace_back(name, value);
  return *this;
}

Call& Call::output(const char* name, const array& a) {
  output_names_.push_back(name);
  outputs_.push_back(a);
  return *this;
}

Call& Call::temporary(const char* name, const array& a) {
  temporaries_.push_back(a);
  return output(name, a);
}

Call& Call::atomic() {
  atomic_ = true;
  return *this;
}

// The number of members, the sizes, and then for each batched input its start for each member.
array Call::parameters() const {
  const int64_t members = members_of(batch_);
  std::vector<int64_t> words{members};
  for (const auto& [_, value] : sizes_) words.push_back(value);
  for (const Input& input : inputs_) {
    for (int64_t member = 0; input.core_rank >= 0 && member < members; ++member) {
      words.push_back(input.data ? start_of(*input.data, input.core_rank, batch_, member) : 0);
    }
  }
  return array(words.data(), {static_cast<int>(words.size())}, mx::int64);
}

std::string Call::declarations() const {
  std::string text;
  int word = 1, batched = 0;
  for (const auto& [name, _] : sizes_) {
    text += "const int " + name + " = int(parameters[" + std::to_string(word++) + "]);\n";
  }
  for (const Input& input : inputs_) {
    if (input.core_rank < 0) continue;
    text += "const auto " + input.name + " = all_" + input.name + " + parameters[" +
            std::to_string(word) + " + " + std::to_string(batched++) +
            " * parameters[0] + member];\n";
  }
  return text;
}

void Call::run_items(int64_t items) {
  run(1, cpu::ceil_div(items, kThreads));
}

void Call::run(int64_t tiles, int64_t blocks) {
  // Metal takes no empty grid, and every kernel guards against threads beyond its data.
  const int64_t extents[] = {
      std::max<int64_t>(tiles, 1) * kThreads, std::max<int64_t>(blocks, 1), members_of(batch_)};
  if (std::ranges::max(extents) > INT32_MAX || extents[2] > INT32_MAX / 8) {
    fail<std::overflow_error>(
        kernel_, "the operands are too large for the GPU. Use stream=mx.cpu.");
  }

  // MLX derives the kernel's signature from the arrays that it is called on, and would put each
  // small one in the constant address space. Stand-ins keep that to one signature for each type.
  const mx::Shape large{8};
  const array words = parameters();
  std::vector<std::string> names{"parameters"};
  Arrays stand_ins{unallocated(large, mx::int64)};
  std::vector<Optional> inputs{words};
  for (const Input& input : inputs_) {
    names.push_back(input.core_rank < 0 ? input.name : "all_" + input.name);
    stand_ins.push_back(unallocated(large, input.dtype));
    inputs.push_back(input.data);
  }
  std::vector<mx::Dtype> output_types;
  for (const array& output : outputs_) output_types.push_back(output.dtype());

  static auto& mutex = *new std::mutex;
  static auto& functions = *new std::map<std::string, mx::fast::CustomKernelFunction>;
  std::unique_lock lock(mutex);
  // A kernel is launched from one place, so its arguments always have the same names.
  mx::fast::CustomKernelFunction& function = functions[kernel_];
  if (!function) {
    const std::string name = kernel_;
    const std::string body = text_of("prologue.h") + declarations() + text_of(name + ".metal");
    function = mx::fast::metal_kernel(
        "sparse_" + name, names, output_names_, body, header(), true, atomic_);
  }
  lock.unlock();

  const auto plan = [&](const Arrays& arguments, mx::StreamOrDevice stream) {
    return function(
        arguments, std::vector(outputs_.size(), large), output_types,
        std::tuple<int, int, int>(extents[0], extents[1], extents[2]), {kThreads, 1, 1}, constants_,
        atomic_ ? std::optional(0.0f) : std::nullopt, false, stream);
  };
  if (stream_.device == mx::Device::cpu) {
    const auto traced = [&](const Arrays& arguments) { return plan(arguments, {}); };
    return simulate(traced, stand_ins, inputs, outputs_, atomic_, stream_);
  }

  // An empty array has no buffer to bind, so it is replaced by one that the kernel never touches.
  Arrays bound_inputs, bound_outputs = outputs_;
  for (const Optional& input : inputs) bound_inputs.push_back(input.value_or(words));
  for (array& output : bound_outputs) {
    if (output.size() > 0) continue;
    allocate_output(output);
    output = unallocated({1}, output.dtype());
    temporaries_.push_back(output);
  }
  plan(stand_ins, stream_)[0].primitive().eval_gpu(bound_inputs, bound_outputs);
  keep_until_run(words, stream_);
  for (const array& temporary : temporaries_) keep_until_run(temporary, stream_);
}

}  // namespace sparse::metal
