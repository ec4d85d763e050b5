#include "backend/metal/launch.h"

#include <map>
#include <mutex>

#include "backend/cpu/runtime/operand.h"
#include "backend/simulator/dispatch.h"
#include "core/memory.h"
#include "mlx/primitives.h"
#include "ops/relation_plans.h"

#ifdef __APPLE__
// From mlx/backend/metal/device.h, which would bring in Apple's headers for these two functions.
// The member is declared by its symbol, as defining its class again would break C++'s rules.
namespace mlx::core::metal {
class CommandEncoder;
MLX_API CommandEncoder& get_command_encoder(Stream);
MLX_API void add_temporary(CommandEncoder&, array) asm(
    "__ZN3mlx4core5metal14CommandEncoder13add_temporaryENS0_5arrayE");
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
        {"TILE_ROWS", kTileRows},
        {"TILE_DEPTH", kTileDepth}}) {
    text += std::string("#define ") + name + " " + std::to_string(value) + "\n";
  }
  return text + text_of("platform.h") + text_of("common.h") + text_of("table.h") +
         text_of("tiles.h") + text_of("packed.h") + text_of("attention.h") +
         text_of("recurrence.h");
}

// Metal does not retain the buffers of a command, and MLX does so only for those of the graph.
void keep_until_run([[maybe_unused]] const array& a, [[maybe_unused]] mx::Stream stream) {
#ifdef __APPLE__
  if (stream.device == mx::Device::gpu) add_temporary(mx::metal::get_command_encoder(stream), a);
#endif
}

mx::Strides row_major_strides(const mx::Shape& shape) {
  mx::Strides strides(shape.size(), 1);
  for (int axis = std::ssize(shape) - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

// Where an operand's data for one member of the batch starts.
int64_t start_of(
    const mx::Shape& shape, const mx::Strides& strides, int core_rank, const mx::Shape& batch,
    int64_t member) {
  int axis = static_cast<int>(shape.size()) - core_rank;
  int64_t start = 0;
  for (auto extent = batch.rbegin(); axis-- > 0; member /= *extent++) {
    if (shape[axis] > 1) start += member % *extent * strides[axis];
  }
  return start;
}

}  // namespace

Launch& Launch::input(const char* name, const array& a) {
  inputs_.push_back({name, a.size() > 0 ? Optional(a) : std::nullopt, a.dtype()});
  return *this;
}

Launch& Launch::input(const char* name, const Optional& a, mx::Dtype dtype) {
  sizes_.emplace_back(std::string("has_") + name, a.has_value());
  if (a) return input(name, *a);
  inputs_.push_back({name, std::nullopt, dtype});
  return *this;
}

Launch& Launch::operand(const char* name, const array& a, int core_rank) {
  input(name, a).inputs_.back().core_rank = core_rank;
  return *this;
}

Launch& Launch::operand(const char* name, const Optional& a, mx::Dtype dtype, int core_rank) {
  input(name, a, dtype).inputs_.back().core_rank = core_rank;
  return *this;
}

Launch& Launch::matrix(const char* name, const array& a) {
  const bool repeats = a.size() > 0 && a.shape(-2) > 1 && a.strides()[a.ndim() - 2] == 0;
  sizes_.emplace_back(std::string(name) + "_step", repeats ? 0 : a.shape(-1));
  if (!repeats) return operand(name, a, 2);
  mx::Shape shape = a.shape();
  shape[a.ndim() - 2] = 1;
  array one_row = unallocated(std::move(shape), a.dtype());
  one_row.copy_shared_buffer(a, a.strides(), {false, false, false}, a.data_size());
  return operand(name, one_row, 2);
}

Launch& Launch::strided(
    const char* name, const array& a, std::initializer_list<const char*> stride_names) {
  int64_t span = 1;
  for (size_t axis = 0; axis < a.ndim(); ++axis) span += (a.shape(axis) - 1) * a.strides()[axis];
  const bool in_place = a.size() > 0 && span <= INT32_MAX && std::ranges::min(a.strides()) >= 0;
  const mx::Strides strides = in_place ? a.strides() : row_major_strides(a.shape());
  const int core_rank = static_cast<int>(stride_names.size());
  for (int axis = a.ndim() - core_rank; const char* stride_name : stride_names) {
    size(stride_name, a.shape(axis) > 1 ? strides[axis] : 0);
    ++axis;
  }
  if (!in_place) return operand(name, a, core_rank);
  array memory = unallocated({static_cast<int>(span)}, a.dtype());
  memory.copy_shared_buffer(a, {1}, {true, true, true}, span);
  operand(name, memory, core_rank).inputs_.back().view = a;
  return *this;
}

Launch& Launch::size(const char* name, int64_t value) {
  if (value > INT32_MAX) {
    fail<std::overflow_error>(kernel_, name, " is ", value, ", which is too large for the GPU.");
  }
  sizes_.emplace_back(name, value);
  return *this;
}

Launch& Launch::constant(const char* name, mx::fast::TemplateArg value) {
  constants_.emplace_back(name, value);
  return *this;
}

Launch& Launch::variant(const char* macro) {
  variant_ = macro;
  return *this;
}

Launch& Launch::output(const char* name, const array& a) {
  output_names_.push_back(name);
  outputs_.push_back(a);
  return *this;
}

Launch& Launch::temporary(const char* name, const array& a) {
  temporaries_.push_back(a);
  return output(name, a);
}

Launch& Launch::atomic() {
  atomic_ = true;
  return *this;
}

// The number of members, the sizes, and then for each batched input its start for each member.
array Launch::parameters() const {
  const int64_t members = cpu::count_of(batch_);
  std::vector<int64_t> words{members};
  for (const auto& [_, value] : sizes_) words.push_back(value);
  for (const Input& input : inputs_) {
    if (input.core_rank < 0) continue;
    const Optional& a = input.view ? input.view : input.data;
    const mx::Shape shape = a ? a->shape() : mx::Shape{};
    const mx::Strides strides = input.view ? a->strides() : row_major_strides(shape);
    for (int64_t member = 0; member < members; ++member) {
      words.push_back(start_of(shape, strides, input.core_rank, batch_, member));
    }
  }
  return array(words.data(), {static_cast<int>(words.size())}, mx::int64);
}

std::string Launch::declarations() const {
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

void Launch::run_items(int64_t items) {
  run(1, ceil_div(items, kThreads));
}

void Launch::run_rows(int64_t rows, int64_t width, int across_bits, int along_bits) {
  size("across_bits", across_bits);
  run(ceil_div(width, 1 << across_bits), ceil_div(rows << (across_bits + along_bits), kThreads));
}

void Launch::run(int64_t tiles, int64_t blocks) try {
  // Metal takes no empty grid, and every kernel guards against threads beyond its data.
  const int64_t extents[] = {
      std::max<int64_t>(tiles, 1) * kThreads, std::max<int64_t>(blocks, 1), cpu::count_of(batch_)};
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
  const std::string name = kernel_ + (variant_.empty() ? "" : "_" + variant_);
  mx::fast::CustomKernelFunction& function = functions[name];
  if (!function) {
    const std::string body = (variant_.empty() ? "" : "\n#define " + variant_ + "\n") +
                             text_of("prologue.h") + declarations() +
                             text_of(std::string(kernel_) + ".metal");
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
} catch (const std::runtime_error& error) {
  // Metal's allocator has no type of its own: "[metal::malloc] ..." or "[malloc] ...".
  if (std::string_view(error.what()).find("malloc]") == std::string_view::npos) throw;
  fail<OutOfMemory>(kernel_, "the GPU is out of memory: ", error.what());
}

array batch_of(mx::Shape batch, std::initializer_list<int64_t> extents, mx::Dtype dtype) {
  for (int64_t extent : extents) batch.push_back(static_cast<int>(extent));
  return unallocated(std::move(batch), dtype);
}

Launch on_rows(const char* kernel, const Evaluation& in, mx::Dtype T) {
  const PatternArrays& a = in.indices[0];
  return Launch(kernel, in.stream, in.batch)
      .constant("T", T)
      .input("indptr", a.outer)
      .input("indices", a.inner)
      .input("order", a.order, mx::int32)
      .size("rows", a.view.rows());
}

Launch on_entries(const char* kernel, const Evaluation& in, mx::Dtype T) {
  const Storage& storage = in.patterns[0].storage();
  return Launch(kernel, in.stream, in.batch)
      .constant("T", T)
      .input("outer", in.indices[0].outer)
      .size("compressed", storage.compressed)
      .size("rows", storage.rows)
      .size("size", storage.size);
}

void sum_partials(const array& partials, const array& out, mx::Stream stream) {
  Launch("sum_partials", stream, mx::Shape(partials.shape().begin(), partials.shape().end() - 3))
      .constant("T", out.dtype())
      .input("partials", partials)
      .size("chunks", partials.shape(-3))
      .size("height", partials.shape(-2))
      .size("width", partials.shape(-1))
      .output("out", out)
      .run_items(int64_t{partials.shape(-2)} * partials.shape(-1));
}

}  // namespace sparse::metal
