// The plans of ops/relation_plans.h, which the CPU builds for the GPU. They are kept with the
// pattern, unless the relation is traced.
#pragma once

#include "core/pattern.h"

namespace sparse::cpu {

array row_tiles(const PatternView&, const array& taps, int32_t tap_count);
array pairs_by_tap(const PatternView&, const array& taps, int32_t tap_count);

}  // namespace sparse::cpu
