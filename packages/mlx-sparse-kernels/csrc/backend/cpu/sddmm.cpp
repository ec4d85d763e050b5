#include "ops/sddmm.h"
#include "backend/cpu/launch.h"

namespace sparse::cpu {
namespace {

const KernelFor<Sddmm> sddmm_kernel([](const Sddmm& op, Launch& in) {
  const bool transposed = in.call.patterns[0].transposed;
  return sddmm(in.entries(), in.operand(transposed), in.operand(!transposed), in.result(op.kA));
});

}  // namespace
}  // namespace sparse::cpu
