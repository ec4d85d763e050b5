// Concatenation along the last axis. MLX's own copies one element at a time on the CPU, which costs
// a U-Net's skip connection as much as a convolution. Other devices keep the stock operation.
#include <cstring>

#include "backend/cpu/runtime/thread_pool.h"
#include "ops/batching.h"
#include "ops/channels.h"
#include "ops/dispatch.h"
#include "ops/memory.h"

namespace sparse {
namespace {

class JoinChannels : public CpuPrimitive {
 public:
  using CpuPrimitive::CpuPrimitive;
  DEFINE_NAME(join_channels)
  DEFINE_DEFAULT_IS_EQUIVALENT()

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    mx::Shape shape{inputs[0].shape(0), 0};
    for (const array& part : inputs) shape[1] += part.shape(1);
    return {shape};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    array& out = outputs[0];
    allocate_output(out);
    if (out.size() == 0) return;
    struct Part {
      const char* data;
      int64_t width, row_step, step;  // bytes
    };
    const int64_t size = out.itemsize(), rows = out.shape(0), row_bytes = out.shape(1) * size;
    std::vector<Part> parts;
    for (const array& a : inputs) {
      if (a.size() == 0) continue;
      parts.push_back(
          {a.data<char>(), a.shape(1) * size, a.strides(0) * size, a.strides(1) * size});
    }
    const auto copy = [=, data = out.data<char>()](int64_t row, int64_t end) {
      for (char* to = data + row * row_bytes; row < end; ++row) {
        for (const Part& part : parts) {
          const char* from = part.data + row * part.row_step;
          const int64_t run = part.step == size ? part.width : size;
          for (const char* stop = to + part.width; to < stop; to += run, from += part.step) {
            std::memcpy(to, from, run);
          }
        }
      }
    };
    dispatch(*this, outputs, 0, [=] { cpu::parallel_ranges(rows, row_bytes / 4.0, copy); });
  }

  Arrays jvp(
      const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) override {
    Arrays parts;
    for (const array& primal : primals) parts.push_back(mx::zeros_like(primal, stream()));
    for (size_t i = 0; i < argnums.size(); ++i) parts[argnums[i]] = tangents[i];
    return {join_channels(parts, stream())};
  }

  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
      const Arrays&) override {
    Arrays results;
    for (int argnum : argnums) {
      int start = 0;
      for (int i = 0; i < argnum; ++i) start += primals[i].shape(1);
      const mx::Shape& shape = primals[argnum].shape();
      results.push_back(
          mx::slice(cotangents[0], {0, start}, {shape[0], start + shape[1]}, stream()));
    }
    return results;
  }

  std::pair<Arrays, std::vector<int>> vmap(
      const Arrays& inputs, const std::vector<int>& axes) override {
    return map_slices(inputs, axes, stream(), [&](const Arrays& slices) {
      return Arrays{join_channels(slices, stream())};
    });
  }
};

}  // namespace

array join_channels(Arrays parts, mx::StreamOrDevice stream_or_device) {
  if (parts.empty()) fail("join_channels", "needs at least one array.");
  int64_t channels = 0;
  for (const array& part : parts) {
    if (part.ndim() != 2 || part.shape(0) != parts[0].shape(0)) {
      fail(
          "join_channels", "the arrays must have two axes and equal rows, but ",
          describe(part.shape()), " meets ", describe(parts[0].shape()), ".");
    }
    channels += part.shape(1);
  }
  if (channels > INT32_MAX) fail<std::overflow_error>("join_channels", "has too many channels.");
  const mx::Stream stream = mx::to_stream(stream_or_device);
  if (stream.device != mx::Device::cpu) return mx::concatenate(parts, 1, stream);
  const mx::Dtype dtype = mx::result_type(parts);
  for (array& part : parts) part = mx::astype(part, dtype, stream);
  mx::Shape shape{parts[0].shape(0), static_cast<int>(channels)};
  return array(std::move(shape), dtype, std::make_shared<JoinChannels>(stream), std::move(parts));
}

}  // namespace sparse
