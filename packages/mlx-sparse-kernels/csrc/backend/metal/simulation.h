// Hands a launch to the simulator, where MLX would hand it to Metal.
#pragma once

#include <functional>

#include "ops/common.h"

namespace sparse::metal {

// `plan` calls MLX's kernel function on the stand-ins. The source and the geometry are read from
// what MLX records of that call, so they are exactly what a GPU would get.
void simulate(
    const std::function<Arrays(const Arrays&)>& plan, const Arrays& stand_ins,
    const std::vector<std::optional<array>>& inputs, Arrays& outputs, bool zeroed, mx::Stream);

}  // namespace sparse::metal
