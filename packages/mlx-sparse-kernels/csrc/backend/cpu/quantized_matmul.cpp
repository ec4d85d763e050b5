// relation_matmul copies its weights into scratch in any case, so they are unpacked on the way, a
// tap at a time. The tasks of a stream share that scratch.
#include "ops/quantized_matmul.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/numeric/computed_weights.h"
#include "backend/cpu/runtime/dequantize_kernels.h"
#include "backend/cpu/runtime/instruction_sets.h"

namespace sparse::cpu {
namespace {

Task plan_quantized_matmul(const QuantizedMatmul& op, Launch& in) {
  const Result result = in.result(op.kX);
  const Operand codes = in.operand(op.kCodes), scales = in.operand(op.kScales),
                biases = in.operand(op.kBiases);
  // The adjoint reads the groups' matrices by columns, so they go one below the other.
  const int64_t parts = op.adjoint ? op.groups : 1, width = codes.extent(-1) / parts;
  Operand weights{nullptr, scales.value_size, {op.depth, width}, {width, 1}, 2};
  if (op.adjoint) weights.shape = {width, parts * op.depth}, weights.strides = {1, width};

  const auto dequantize = vector_kernels<DequantizeKernels>(result.type).dequantize;
  const auto write_tap = [=](int64_t member, int64_t tap, char* to) {
    for (int64_t part = 0; part < parts; ++part) {
      const auto rows = [&](const Operand& a) {
        const int64_t start = tap * a.stride(-3) + part * width;
        return Rows{a.member(result.batch, member) + start * a.value_size, a.stride(-2)};
      };
      dequantize(
          {rows(codes), rows(scales), rows(biases), op.depth, width, op.group_size, op.bits},
          to + part * op.depth * width * scales.value_size);
    }
  };
  const bool batched = codes.shape.size() + scales.shape.size() + biases.shape.size() > 9;
  return relation_matmul(
      {in.rows(), in.indices(op.kTaps), op.tap_count}, in.operand(op.kX), weights,
      in.operand(op.kBias), op.groups, result, in, {write_tap, batched});
}

const KernelFor<QuantizedMatmul> quantized_matmul_kernel(
    plan_quantized_matmul, always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
