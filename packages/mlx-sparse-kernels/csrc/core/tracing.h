// Evaluating arrays while MLX may be tracing a function.
#pragma once

#include "core/errors.h"

namespace sparse {

// Whether the arrays depend on an argument of mx.compile or a mapped input of mx.vmap, and so
// cannot be evaluated.
bool is_traced(const Arrays& arrays);

// Whether the array can be read and belongs to no graph. `is_tracer` would not tell, as it holds
// for every array while a vjp rule runs.
inline bool is_constant(const array& a) {
  return !a.has_primitive() && a.is_available();
}

// Whether this thread is inside a function that MLX is tracing.
bool in_transform();

// An inner transform clears the marks that keep an outer one's graph through an evaluation.
void evaluate_keeping_graph(const Arrays& arrays);

// Evaluates structure and cuts it from its graph, so that it can be kept and used as a constant.
void settle(const Arrays& arrays);

}  // namespace sparse
