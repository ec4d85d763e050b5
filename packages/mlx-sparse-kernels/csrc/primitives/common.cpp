#include "primitives/common.h"

#include <sys/mman.h>

#include <unordered_set>

#include "cpu/scratch.h"
#include "cpu/types.h"
#include "metal/placement.h"
#include "mlx/allocator.h"
#include "mlx/transforms.h"

namespace sparse {
namespace {

int64_t bytes_to_cache_line(const mx::allocator::Data& data) {
  return -reinterpret_cast<uintptr_t>(data.buffer().raw_ptr()) % cpu::kCacheLine;
}

// Has room to start on a cache line.
mx::allocator::Data allocate_bytes(size_t bytes) {
  auto data = mx::allocator::malloc(bytes + cpu::kCacheLine);
#ifdef MADV_HUGEPAGE
  // MLX keeps only small buffers for reuse, and faulting a large one in 4 KB at a time takes
  // longer than most kernels. This is advice, so a refusal changes nothing.
  if (constexpr uintptr_t kHugePage = 2 << 20; bytes >= 2 * kHugePage) {
    const auto start = reinterpret_cast<uintptr_t>(data.buffer().raw_ptr());
    const uintptr_t first = cpu::round_up(start, kHugePage);
    madvise(reinterpret_cast<void*>(first), start + bytes - first, MADV_HUGEPAGE);
  }
#endif
  return data;
}

}  // namespace

std::shared_ptr<char> cpu::allocate(int64_t bytes) {
  auto data = std::make_shared<mx::allocator::Data>(allocate_bytes(bytes));
  return {data, static_cast<char*>(data->buffer().raw_ptr()) + bytes_to_cache_line(*data)};
}

std::string describe(const mx::Shape& shape) {
  std::string text = "(";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

void allocate_output(array& out) {
  // MLX's CPU allocator aligns to eight bytes, which would split every vector across two lines.
  auto data = allocate_bytes(out.nbytes());
  const int64_t offset = bytes_to_cache_line(data);
  const bool one_axis = out.size() == 0 || std::ranges::count_if(out.shape(), [](int extent) {
                                             return extent > 1;
                                           }) <= 1;
  out.set_data(std::move(data), out.size(), out.strides(), {true, true, one_axis}, offset);
}

void DevicePrimitive::eval_cpu(const Arrays& inputs, Arrays& outputs) {
  // A simulated GPU is a CPU stream.
  metal::is_gpu(stream()) ? eval_gpu(inputs, outputs) : eval_on_host(inputs, outputs);
}

bool is_traced(const Arrays& arrays) {
  std::unordered_set<std::uintptr_t> seen;
  for (Arrays pending = arrays; !pending.empty();) {
    const array node = pending.back();
    pending.pop_back();
    if (node.status() != array::Status::unscheduled || !seen.insert(node.id()).second) continue;
    if (!node.has_primitive()) return true;
    pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
  }
  return false;
}

bool in_transform() {
  // MLX does not export its trace stack, but a marked array is a tracer only during a trace.
  array probe({}, mx::bool_, nullptr, {});
  probe.set_tracer(true);
  return probe.is_tracer();
}

void evaluate_keeping_graph(const Arrays& arrays) {
  std::unordered_set<std::uintptr_t> seen;
  for (Arrays pending = in_transform() ? arrays : Arrays{}; !pending.empty();) {
    array node = pending.back();
    pending.pop_back();
    if (!node.has_primitive() || !seen.insert(node.id()).second) continue;
    for (array output : node.outputs()) output.set_tracer(true);
    pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
  }
  mx::eval(arrays);
}

void settle(const Arrays& arrays) {
  evaluate_keeping_graph(arrays);
  for (array settled : arrays) {
    for (array output : settled.outputs()) output.set_tracer(false);
    if (settled.has_primitive()) settled.detach();
  }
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

}  // namespace sparse
