// Eigen's approximate minimum degree ordering.
#pragma once

#include "direct/ordering/graph.h"

namespace sparse::direct {

// The vertices in the order of their elimination. Those with very many neighbours go last, and cost
// no quadratic time.
Indices minimum_degree_order(const Graph&);

}  // namespace sparse::direct
