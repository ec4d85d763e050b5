#include "ops/builder.h"

#include "backend/cpu/runtime/scratch.h"
#include "backend/metal/placement.h"
#include "ops/batching.h"
#include "ops/dispatch.h"
#include "ops/memory.h"

namespace sparse {
namespace {

std::vector<mx::Shape> shapes_of(const Arrays& arrays) {
  std::vector<mx::Shape> shapes;
  for (const array& a : arrays) shapes.push_back(a.shape());
  return shapes;
}

class Builder : public DevicePrimitive {
 public:
  Builder(mx::Stream stream, Recipe recipe, const Arrays& inputs)
      : DevicePrimitive(stream), recipe_(std::move(recipe)), input_shapes_(shapes_of(inputs)) {}

  const char* name() const override { return recipe_.name; }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    recipe_.launch_on_gpu(inputs, outputs, stream());
  }

  void eval_on_host(const Arrays& inputs, Arrays& outputs) override {
    const auto scratch = recipe_.scratch_bytes ? cpu::allocate(recipe_.scratch_bytes) : nullptr;
    Buffers buffers{.scratch = scratch.get()};
    for (const array& input : inputs) buffers.inputs.push_back(data_of<void>(input));
    for (array& output : outputs) {
      allocate_output(output);
      buffers.outputs.push_back(output.data<int32_t>());
    }
    dispatch(*this, outputs, 0, [kernel = recipe_.kernel, buffers, scratch] { kernel(buffers); });
  }

  std::pair<Arrays, std::vector<int>> vmap(
      const Arrays& inputs, const std::vector<int>& axes) override {
    return map_slices(inputs, axes, stream(), [&](const Arrays& slices) {
      return build(recipe_, slices, stream());
    });
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    if (shapes_of(inputs) != input_shapes_) {
      fail(
          name(), "cannot follow a change of size under shapeless compilation. ",
          "Build the structure outside the compiled function.");
    }
    return recipe_.shapes;
  }

  bool is_equivalent(const mx::Primitive& other) const override {
    const Recipe& theirs = static_cast<const Builder&>(other).recipe_;
    return std::string_view(recipe_.name) == theirs.name &&
           recipe_.parameters == theirs.parameters && recipe_.shapes == theirs.shapes;
  }

 private:
  Recipe recipe_;
  std::vector<mx::Shape> input_shapes_;
};

}  // namespace

Arrays build(const Recipe& recipe, const Arrays& inputs, mx::StreamOrDevice stream_or_device) {
  const mx::Stream stream = recipe.launch_on_gpu
                                ? metal::choose_stream("coordinates", mx::int32, stream_or_device)
                                : cpu_stream(stream_or_device);
  Arrays prepared;
  for (const array& input : inputs) {
    const bool ready = input.status() == array::Status::available && !input.has_primitive() &&
                       !input.is_tracer() && input.flags().row_contiguous;
    prepared.push_back(
        ready ? input : mx::contiguous(mx::stop_gradient(input, stream), false, stream));
  }
  return array::make_arrays(
      recipe.shapes, std::vector(recipe.shapes.size(), mx::int32),
      std::make_shared<Builder>(stream, recipe, inputs), prepared);
}

int axis_length(const char* operation, const char* what, int64_t size) {
  if (size > INT32_MAX) {
    fail<std::overflow_error>(
        operation, what, " would number ", size, ", but an MLX axis holds at most ", INT32_MAX,
        ".");
  }
  return static_cast<int>(size);
}

}  // namespace sparse
