// The check that an operation's kernels must pass before their first use in a process.
#pragma once

#include <atomic>

#include "core/errors.h"

namespace sparse::metal {

// Asks the verifier once for each operation and type. What the verifier itself runs is let through.
bool passes_check(const std::string& operation, mx::Dtype);

// Called while a graph is built, and so never from a stream's thread.
inline std::atomic<bool (*)(const std::string& operation, mx::Dtype)> verifier = nullptr;

}  // namespace sparse::metal
