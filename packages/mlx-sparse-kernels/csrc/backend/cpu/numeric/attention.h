// How attention is split among threads. ops/attention.h defines the operations.
#pragma once

#include "backend/cpu/runtime/attention_kernels.h"
#include "backend/cpu/runtime/operand.h"

namespace sparse::cpu {

// Operands are (batch..., rows, heads, width), and outputs are contiguous.
struct AttentionOperands {
  const AttentionKernels& kernels;
  Extents batch;
  const int32_t *offsets, *key_offsets;  // not yet checked
  int64_t groups;
  Operand q, k, v;
  double scale;
};

Task attention(const AttentionOperands&, const Operand& out, const Operand& statistics, Scratch&);

Task attention_gradient(
    const AttentionOperands&, const Operand& cotangent, const Operand& result,
    const Operand& statistics, const Operand& dq, const Operand& dk, const Operand& dv, Scratch&);

Task attention_sum(
    const AttentionOperands&, const Operand& statistics, bool transposed,
    const std::vector<Operand>& factors, const Operand& out, Scratch&);

}  // namespace sparse::cpu
