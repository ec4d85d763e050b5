#include "ops/batched.h"

namespace sparse {

mx::Dtype solver_type(const Arrays& operands) {
  return mx::promote_types(mx::result_type(operands), mx::float32);
}

mx::Shape Batched::result_shape(const Arrays& inputs, const mx::Shape& core) const {
  mx::Shape shape;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const mx::Shape leading(inputs[i].shape().begin(), inputs[i].shape().end() - core_ranks_[i]);
    try {
      shape = mx::broadcast_shapes(shape, leading);
    } catch (const std::invalid_argument&) {
      fail(
          name(), "batch axes must broadcast, but they are ", describe(shape), " and ",
          describe(leading), ".");
    }
  }
  for (int extent : core) shape.push_back(extent);
  return shape;
}

cpu::Extents Batched::batch_of(const Arrays& inputs) const {
  const mx::Shape shape = result_shape(inputs);
  return {shape.begin(), shape.end()};
}

std::pair<Arrays, std::vector<int>> Batched::vmap(
    const Arrays& inputs, const std::vector<int>& axes) {
  const bool mapped = std::ranges::max(axes) >= 0;
  const Arrays outputs = apply(mapped_to_batch(inputs, axes, core_ranks_, stream()));
  std::vector<int> output_axes;
  for (size_t i = 0; i < outputs.size(); ++i)
    output_axes.push_back(mapped && !is_shared(i) ? 0 : -1);
  return {outputs, output_axes};
}

}  // namespace sparse
