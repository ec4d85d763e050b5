// The two passes of a normalization, shared among the threads.
#pragma once

#include "backend/cpu/numeric/products.h"

namespace sparse::cpu {

// Writes zeros for the padding.
Task channel_affine(const ChannelOperands&, const Result&);

// Writes (2, width) reals. The order of the sums does not depend on the number of threads.
Task channel_sums(const ChannelOperands&, const Result&, Scratch&);

}  // namespace sparse::cpu
