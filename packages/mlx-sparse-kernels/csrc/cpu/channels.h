// The two passes of a normalization, shared among the threads. Rows from `active` on are padding.
#pragma once

#include "cpu/kernels.h"

namespace sparse::cpu {

// Writes `rows` rows of values, with zeros for the padding.
void channel_affine(
    const Kernels&, const ChannelOperands&, int64_t rows, int64_t active, char* out);

// Writes (2, width) reals. The order of the sums does not depend on the number of threads.
void channel_sums(const Kernels&, const ChannelOperands&, int64_t active, char* out);

}  // namespace sparse::cpu
