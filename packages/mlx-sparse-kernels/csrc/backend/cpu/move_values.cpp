#include "ops/move_values.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/runtime/moves.h"

namespace sparse::cpu {
namespace {

const KernelFor<MoveValues> move_values_kernel([](const MoveValues& op, Launch& in) -> Task {
  const auto &sources = in.call.operands[op.kSources], &offsets = in.call.operands[op.kOffsets];
  const Moves moves{
      sources ? in.indices(op.kSources) : nullptr, offsets ? in.indices(op.kOffsets) : nullptr,
      offsets ? offsets->shape(0) - 1 : 0, op.count, op.size};
  return [moves, values = in.operand(op.kValues), batch = in.batch(), out = in.output<char>()] {
    for (int64_t member = 0; member < count_of(batch); ++member) {
      char* const to = out + member * moves.count * values.value_size;
      move_values(moves, values.member(batch, member), values.value_size, to);
    }
  };
});

}  // namespace
}  // namespace sparse::cpu
