// A kernel runs in two steps. On the caller's thread, where an error can still be raised, it plans
// from sizes alone and takes its scratch. It returns a Task, which reads the data on the stream's
// thread and allocates no more than a trifle.
#pragma once

#include <functional>

#include "backend/cpu/runtime/types.h"

namespace sparse::cpu {

using Task = std::function<void()>;

// Equal pieces of uninitialized memory, each of which starts on a cache line.
struct Pieces {
  char* start;
  int64_t stride;

  char* operator[](int64_t piece) const { return start + piece * stride; }
};

class Scratch {
 public:
  // The memory may be used only while the task runs. Throws std::bad_alloc.
  virtual Pieces take_pieces(double bytes, int64_t count) = 0;
  char* take(double bytes) { return take_pieces(bytes, 1).start; }

 protected:
  ~Scratch() = default;
};

}  // namespace sparse::cpu
