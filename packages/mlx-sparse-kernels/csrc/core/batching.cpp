#include "core/batching.h"

#include <algorithm>

namespace sparse {

Arrays mapped_to_batch(
    Arrays operands, std::span<const int> axes, const std::vector<int>& core_ranks,
    mx::Stream stream) {
  const auto batch_rank = [&](size_t i) {
    return static_cast<int>(operands[i].ndim()) - core_ranks[i] - (axes[i] >= 0);
  };
  int rank = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (core_ranks[i] >= 0) rank = std::max(rank, batch_rank(i));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (axes[i] < 0) continue;
    operands[i] = mx::moveaxis(operands[i], axes[i], 0, stream);
    while (batch_rank(i) < rank) operands[i] = mx::expand_dims(operands[i], 1, stream);
  }
  return operands;
}

std::pair<Arrays, std::vector<int>> map_slices(
    const Arrays& inputs, const std::vector<int>& axes, mx::Stream stream,
    const std::function<Arrays(const Arrays&)>& function) {
  const size_t mapped =
      std::ranges::find_if(axes, [](int axis) { return axis >= 0; }) - axes.begin();
  const int count = inputs[mapped].shape(axes[mapped]);
  if (count == 0) fail("vmap", "cannot map sparse structure over an axis of length 0.");

  std::vector<Arrays> columns;
  for (int index = 0; index < count; ++index) {
    Arrays slices = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axes[i] < 0) continue;
      mx::Shape start(inputs[i].ndim(), 0), stop = inputs[i].shape();
      start[axes[i]] = index;
      stop[axes[i]] = index + 1;
      const array slice = mx::squeeze(mx::slice(inputs[i], start, stop, stream), axes[i], stream);
      slices[i] = mx::contiguous(slice, false, stream);
    }
    const Arrays results = function(slices);
    columns.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) columns[i].push_back(results[i]);
  }
  Arrays stacked;
  for (const Arrays& column : columns) stacked.push_back(mx::stack(column, 0, stream));
  return {stacked, std::vector<int>(stacked.size(), 0)};
}

array from_parts(const array& real, const array& imag, mx::Stream stream) {
  const auto complex = [&](const array& part) { return mx::astype(part, mx::complex64, stream); };
  const array i(mx::complex64_t{0, 1});
  return mx::add(complex(real), mx::multiply(i, complex(imag), stream), stream);
}

array precise_sum(const array& a, const std::vector<int>& axes, mx::Stream stream) {
  if (axes.empty()) return a;
  constexpr int64_t kLongSum = 16384;
  int64_t terms = 1;
  for (int axis : axes) terms *= a.shape(axis);
  const bool in_double = terms > kLongSum && stream.device == mx::Device::cpu;
  if (in_double && a.dtype() == mx::complex64) {
    return from_parts(
        precise_sum(mx::real(a, stream), axes, stream),
        precise_sum(mx::imag(a, stream), axes, stream), stream);
  }
  const array wide = mx::astype(a, in_double ? mx::float64 : widened(a.dtype()), stream);
  return mx::astype(mx::sum(wide, axes, true, stream), a.dtype(), stream);
}

array sum_like(const array& cotangent, const array& primal, mx::Stream stream) {
  const int extra = cotangent.ndim() - primal.ndim();
  std::vector<int> leading, broadcast;
  for (int axis = 0; axis < std::ssize(cotangent.shape()); ++axis) {
    if (axis < extra) leading.push_back(axis);
    if (axis < extra || primal.shape(axis - extra) != cotangent.shape(axis))
      broadcast.push_back(axis);
  }
  const array summed = precise_sum(cotangent, broadcast, stream);
  return extra > 0 ? mx::squeeze(summed, leading, stream) : summed;
}

}  // namespace sparse
