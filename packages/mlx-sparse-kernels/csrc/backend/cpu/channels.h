// The two passes of a normalization, shared among the threads. Rows from `active` on are padding.
#pragma once

#include "backend/cpu/runtime/kernels.h"

namespace sparse::cpu {

// channel_sums keeps sums of its own for each run of this many rows.
constexpr int64_t kRunRows = 1024;

// Writes `rows` rows of values, with zeros for the padding.
void channel_affine(
    const Kernels&, const ChannelOperands&, int64_t rows, int64_t active, char* out);

// Writes (2, width) reals. The order of the sums does not depend on the number of threads.
void channel_sums(const Kernels&, const ChannelOperands&, int64_t active, char* out);

}  // namespace sparse::cpu
