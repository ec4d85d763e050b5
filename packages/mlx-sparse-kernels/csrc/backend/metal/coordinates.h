// The launches behind the coordinate builders. Inputs and outputs are as in primitives/structure.h.
#pragma once

#include "ops/structure.h"

namespace sparse::metal {

void hash_coordinates(Triple stride, const Arrays& in, const Arrays& out, mx::Stream);
void find_neighbors(Triple stride, const Arrays& in, const Arrays& out, mx::Stream);
void count_neighbors(const Arrays& in, const Arrays& out, mx::Stream);
void list_neighbors(const Arrays& in, const Arrays& out, mx::Stream);

}  // namespace sparse::metal
