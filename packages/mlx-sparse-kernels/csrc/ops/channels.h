// channel_affine and channel_sums: normalization, ReLU and residual sums in single passes.
#pragma once

#include <array>

#include "ops/common.h"

namespace sparse {

// Both operations take their operands in these slots, of which all but kX may be empty.
struct ChannelSlots {
  enum {
    kX,       // (rows, channels)
    kOther,   // (rows, channels)
    kGate,    // (rows, channels); an element counts as zero where this is at most zero
    kCentre,  // (channels), like the next two, in float32 or float64
    kScale,
    kShift,
    kActive,  // one int32; rows from this one on count as zero
    kCount
  };
  using Operands = std::array<std::optional<array>, kCount>;
};

// (x - centre) * scale + shift + other, and with `rectify` its positive part.
array channel_affine(ChannelSlots::Operands, bool rectify, mx::StreamOrDevice);

// (2, channels): the sums over rows of w and of w * (x - centre), where w is `other`, or
// x - centre without it.
array channel_sums(ChannelSlots::Operands, mx::StreamOrDevice);

// One of those two rows.
array row_of_sums(const array& sums, int index, mx::Stream);

// Matrices side by side.
array join_channels(Arrays parts, mx::StreamOrDevice);

}  // namespace sparse
