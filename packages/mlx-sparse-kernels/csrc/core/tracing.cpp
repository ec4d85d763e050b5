#include "core/tracing.h"

#include <unordered_set>

#include "mlx/transforms.h"

namespace sparse {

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
    // mx::eval leaves what it computed marked as in flight, and only available indices are read.
    settled.wait();
    for (array output : settled.outputs()) output.set_tracer(false);
    if (settled.has_primitive()) settled.detach();
  }
}

}  // namespace sparse
