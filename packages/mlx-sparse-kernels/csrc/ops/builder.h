// The primitive behind every structure builder: integers in, int32 arrays of known shapes out.
#pragma once

#include <functional>

#include "ops/common.h"

namespace sparse {

// Contiguous memory for one run of a builder.
struct Buffers {
  std::vector<const void*> inputs;
  std::vector<int32_t*> outputs;
  void* scratch;

  template <class T = int32_t>
  const T* in(int i) const {
    return static_cast<const T*>(inputs[i]);
  }
  template <class T = int32_t>
  T* out(int i) const {
    return reinterpret_cast<T*>(outputs[i]);
  }
};

struct Recipe {
  const char* name;
  // With the name and the shapes, all that tells one use from another; mx.compile merges equal
  // ones.
  std::vector<int64_t> parameters;
  std::vector<mx::Shape> shapes;
  int64_t scratch_bytes = 0;
  // Must not allocate more than a trifle.
  std::function<void(const Buffers&)> kernel;
  // Set for the coordinate builders, the only ones that run on a GPU.
  std::function<void(const Arrays& inputs, const Arrays& outputs, mx::Stream)> launch_on_gpu;
};

// No derivative reaches the inputs.
Arrays build(const Recipe& recipe, const Arrays& inputs, mx::StreamOrDevice stream);

// A size as the length of an axis. Raises OverflowError if MLX cannot index that far.
int axis_length(const char* operation, const char* what, int64_t size);

}  // namespace sparse
