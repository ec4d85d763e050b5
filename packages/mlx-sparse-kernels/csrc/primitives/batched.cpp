#include "primitives/batched.h"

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

cpu::Operand Batched::operand(const Arrays& inputs, int index) const {
  const array& a = inputs[index];
  cpu::Operand view{data_of<char>(a), static_cast<int>(a.itemsize())};
  view.shape.assign(a.shape().begin(), a.shape().end());
  view.strides.assign(a.strides().begin(), a.strides().end());
  view.core_rank = core_ranks_[index];
  return view;
}

array Batched::sum_like(const array& cotangent, const array& primal) {
  const int extra = cotangent.ndim() - primal.ndim();
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(cotangent.shape()); ++axis) {
    if (axis < extra || primal.shape(axis - extra) != cotangent.shape(axis)) axes.push_back(axis);
  }
  if (axes.empty()) return cotangent;
  return mx::reshape(mx::sum(cotangent, axes, true, stream()), primal.shape(), stream());
}

std::pair<Arrays, std::vector<int>> Batched::vmap(
    const Arrays& inputs, const std::vector<int>& axes) {
  Arrays moved = inputs;
  size_t rank = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    rank = std::max(rank, inputs[i].ndim() - core_ranks_[i] + (axes[i] < 0));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (axes[i] < 0) continue;
    array& a = moved[i] = mx::moveaxis(inputs[i], axes[i], 0, stream());
    while (a.ndim() < rank + core_ranks_[i]) a = mx::expand_dims(a, 1, stream());
  }
  const bool mapped = std::ranges::max(axes) >= 0;
  const Arrays outputs = apply(moved);
  std::vector<int> output_axes;
  for (size_t i = 0; i < outputs.size(); ++i)
    output_axes.push_back(mapped && !is_shared(i) ? 0 : -1);
  return {outputs, output_axes};
}

}  // namespace sparse
