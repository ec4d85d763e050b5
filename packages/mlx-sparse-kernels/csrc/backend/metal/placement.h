// Which stream an operation runs on.
#pragma once

#include "backend/metal/simulator_api.h"
#include "ops/common.h"

namespace sparse::metal {

// The stream asked for if it is a CPU stream, or a Metal one on which this operation has kernels
// for the type that pass their first-use check. Otherwise the default CPU stream.
mx::Stream choose_stream(const char* operation, mx::Dtype, mx::StreamOrDevice);

// Whether a primitive on this stream runs its Metal kernels, on a GPU or in the simulator.
bool is_gpu(mx::Stream);

// Asks the verifier once for each operation and type. What the verifier itself runs is let through.
bool passes_check(const std::string& operation, mx::Dtype);
using Verifier = bool (*)(const std::string& operation, mx::Dtype);
void set_verifier(Verifier);

// For tests, whose float64 references need the CPU as the default device: from now on use the GPU
// for every stream, unless the CPU device is named.
void prefer_gpu(bool);

void set_simulator(const Simulator*);
const Simulator* simulator();

}  // namespace sparse::metal
