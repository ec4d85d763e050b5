// Temporary memory for kernels.
#pragma once

#include <cstdint>
#include <memory>

#ifdef SPARSE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace sparse::cpu {

// Under AddressSanitizer, makes it an error to touch any but the first `usable` of these bytes.
inline void mark_usable(
    [[maybe_unused]] char* start, [[maybe_unused]] int64_t usable, [[maybe_unused]] int64_t bytes) {
#ifdef SPARSE_ADDRESS_SANITIZER
  __asan_poison_memory_region(start, bytes);
  __asan_unpoison_memory_region(start, usable);
#endif
}

// Uninitialized bytes that start on a cache line. The host defines this, so that its allocator's
// cache spares each call the page faults of fresh memory. Throws std::bad_alloc.
std::shared_ptr<char> allocate(int64_t bytes);

// Memory that grows to the largest size asked for, without keeping its contents.
class Scratch {
 public:
  static constexpr double kGrowth = 1.25;

  template <class T = char>
  T* get(int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    if (bytes > capacity_) {
      const auto room = static_cast<int64_t>(kGrowth * bytes);
      memory_ = allocate(room);
      capacity_ = room;
    }
    mark_usable(memory_.get(), bytes, capacity_);
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<char> memory_;
  int64_t capacity_ = -1;
};

}  // namespace sparse::cpu
