// Memory for results and scratch. Whatever cannot get it throws OutOfMemory.
#pragma once

#include "core/errors.h"

namespace sparse {

// Null for an empty array, which may have no buffer.
template <class T>
T* data_of(const array& a) {
  return a.size() == 0 ? nullptr : const_cast<array&>(a).data<T>();
}

// Throws if the system would refuse an allocation of this size. It costs no physical memory.
void require_memory(const char* operation, double bytes);

// MLX's own returns null on the CPU when memory runs out.
mx::allocator::Data checked_malloc(const char* operation, size_t bytes);

// Uninitialized bytes that start on a cache line. MLX's CPU allocator aligns to eight bytes, which
// would split every vector across two lines.
struct AlignedMemory {
  AlignedMemory(const char* operation, double bytes);
  char* start() const { return static_cast<char*>(data.buffer().raw_ptr()) + offset; }

  mx::allocator::Data data;
  int64_t offset, size;
};

// Gives the array row-major aligned memory.
void allocate_output(array& out);

// Under AddressSanitizer, makes it an error to touch any but the first `usable` of these bytes.
void mark_usable(char* start, int64_t usable, int64_t bytes);

}  // namespace sparse
