// Chooses between minimum degree and nested dissection, by the work that each leads to.
#pragma once

#include "direct/base/library.h"
#include "direct/ordering/elimination_tree.h"

namespace sparse::direct {

// Until this is called, every order is by minimum degree.
void bind_metis(const Library&);

EliminationTree fill_reducing_order(const Graph&);

}  // namespace sparse::direct
