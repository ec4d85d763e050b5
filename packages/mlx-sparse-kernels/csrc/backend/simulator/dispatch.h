// Hands a launch to the simulator, where MLX would hand it to Metal.
#pragma once

#include <atomic>
#include <functional>

#include "backend/simulator/api.h"
#include "core/errors.h"

namespace sparse::metal {

// `plan` calls MLX's kernel function on the stand-ins. The source and the geometry are read from
// what MLX records of that call, so they are exactly what a GPU would get.
void simulate(
    const std::function<Arrays(const Arrays&)>& plan, const Arrays& stand_ins,
    const std::vector<std::optional<array>>& inputs, Arrays& outputs, bool zeroed, mx::Stream);

inline std::atomic<const Simulator*> simulator = nullptr;

// For tests, whose float64 references need the CPU as the default device: from now on use the GPU,
// real or simulated, for every stream unless the CPU device is named.
void prefer_gpu(bool);

}  // namespace sparse::metal
