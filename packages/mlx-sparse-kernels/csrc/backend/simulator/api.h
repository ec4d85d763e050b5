// What the extension asks of a Metal simulator. The simulator itself is a development tool, and is
// not part of the package.
#pragma once

#include <cstdint>

namespace sparse::metal {

struct SimulatedBuffer {
  char* data;  // contiguous
  int64_t bytes;
  int64_t itemsize;
};

struct SimulatedLaunch {
  const void* kernel;
  const SimulatedBuffer* buffers;  // the inputs and then the outputs
  int32_t inputs;
  int32_t outputs;
  int32_t zeroed;  // whether the outputs start as zero, as atomic ones do
  int32_t grid[3];
  int32_t threadgroup[3];
};

struct Simulator {
  // Null, with a message, for source that Metal would reject. Called while MLX schedules.
  const void* (*compile)(const char* name, const char* source, char* message, int64_t capacity);
  // Called on the stream's thread.
  void (*run)(const SimulatedLaunch*);
};

}  // namespace sparse::metal
