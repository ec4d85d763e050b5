// Memory for results and scratch. Whatever cannot get it throws OutOfMemory.
#pragma once

#include "ops/common.h"

namespace sparse {

// Address space that is held but never touched, and so costs no physical memory. The system refuses
// it wherever it would refuse an allocation of that size.
class Reservation {
 public:
  Reservation(const char* operation, double bytes);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { release(); }

  void release();

 private:
  void* start_ = nullptr;
  size_t bytes_ = 0;
};

// MLX's own returns null on the CPU when memory runs out.
mx::allocator::Data checked_malloc(const char* operation, size_t bytes);

// Gives the array row-major memory that starts on a cache line.
void allocate_output(array& out);

}  // namespace sparse
