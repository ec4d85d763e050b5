#include "ops/recurrence.h"

#include "backend/metal/launch.h"
#include "core/memory.h"

namespace sparse::metal {
namespace {

// As recurrence_vectors.metal names them. With the rest they must fit Metal's 31 buffers.
constexpr int kStageInputs = 8, kStageOutputs = 6, kStageBlocks = 8;

void launch_stage(const RecurrenceStage& op, const Evaluation& in) {
  constexpr int64_t kMostChunks = 1024, kLeastRowsPerThread = 4;
  const recurrence::Program& program = *op.program;
  const recurrence::Stage& stage = program.once.at(0);
  const array& registers = in[op.kRegisters];
  const mx::Dtype dtype = registers.dtype();
  const int width = registers.shape(-1), blocks = op.blocks.empty() ? 0 : op.blocks[0];
  if (program.inputs > kStageInputs || program.outputs > kStageOutputs || blocks > kStageBlocks) {
    fail<std::overflow_error>(in.name(), "the basis is too large for the GPU. Use the CPU.");
  }

  const std::vector<int> lengths = op.vector_rows(in);
  int64_t rows = 0, sums = 0, basis_rows = 0, basis_size = 0;
  for (int i = 0; i < blocks; ++i) basis_rows += in[op.first_block(in) + i].shape(-2);
  for (const recurrence::Instruction& each : stage.vectors) {
    rows = std::max<int64_t>(rows, lengths[each.b]);
    if (each.uses_basis()) basis_size = basis_rows / std::max(lengths[each.b], 1);
    const bool many = each.opcode == recurrence::Opcode::project;
    sums += many ? std::min<int64_t>(basis_size, each.c) : each.is_reduction();
  }
  const int across_bits = bits_for(width, kLaneBits);
  const int64_t span =
      std::max(kLeastRowsPerThread * (kThreads >> across_bits), ceil_div(rows, kMostChunks));
  const int64_t chunks = ceil_div(rows, span);
  const array partials = batch_of(in.batch, {sums, width, chunks}, dtype);

  const auto on_stage = [&](const char* kernel) {
    return Launch(kernel, in.stream, in.batch)
        .constant("T", dtype)
        .input("code", in[op.kCode])
        .operand("registers", registers, 2)
        .size("vector_steps", stage.vectors.size())
        .size("width", width)
        .size("sums", sums)
        .size("chunks", chunks)
        .size("basis_size", basis_size);
  };
  if (rows > 0) {
    Launch launch = on_stage("recurrence_vectors");
    // The launch copies the names.
    const auto bind = [&](std::string name, int first, int given, int all) {
      for (int i = 0; i < all; ++i) {
        const std::string numbered = name + std::to_string(i);
        launch.operand(numbered.c_str(), i < given ? in[first + i] : unallocated({0, 0}, dtype), 2)
            .size((numbered + "_rows").c_str(), i < given ? in[first + i].shape(-2) : 0);
      }
    };
    bind("in", op.kVectors, program.inputs, kStageInputs);
    bind("basis", op.first_block(in), blocks, kStageBlocks);
    for (int i = 0; i < kStageOutputs; ++i) {
      const std::string name = "out" + std::to_string(i);
      const array out = i < program.outputs ? in.outputs[1 + i] : unallocated({0, 0}, dtype);
      launch.output(name.c_str(), out).size((name + "_rows").c_str(), out.shape(-2));
    }
    launch.size("inputs", program.inputs)
        .size("span", span)
        .size("across_bits", across_bits)
        .temporary("partials", partials)
        .run(ceil_div(width, 1 << across_bits), chunks);
  } else {
    std::ranges::for_each(in.outputs.begin() + 1, in.outputs.end(), allocate_output);
  }
  if (sums == 0 && stage.scalars.empty() && registers.shape() == in.outputs[0].shape()) {
    return in.outputs[0].copy_shared_buffer(registers);
  }
  on_stage("recurrence_scalars")
      .input("partials", partials)
      .size("scalar_steps", stage.scalars.size())
      .size("count", registers.shape(-2))
      .size("triangle", program.triangle)
      .output("out", in.outputs[0])
      .run(1, width);
}

const KernelFor<RecurrenceStage> recurrence_stage_kernel(launch_stage);

}  // namespace
}  // namespace sparse::metal
