// Temporary memory for kernels.
#pragma once

#include <cstdint>
#include <memory>

namespace sparse::cpu {

// Uninitialized bytes that start on a cache line. The host defines this, so that its allocator's
// cache spares each call the page faults of fresh memory.
std::shared_ptr<char> allocate(int64_t bytes);

// Memory that grows to the largest size asked for, without keeping its contents.
class Scratch {
 public:
  template <class T = char>
  T* get(int64_t count) {
    const int64_t bytes = count * static_cast<int64_t>(sizeof(T));
    if (bytes > capacity_) {
      memory_ = allocate(bytes + bytes / 4);
      capacity_ = bytes + bytes / 4;
    }
    return reinterpret_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<char> memory_;
  int64_t capacity_ = -1;
};

}  // namespace sparse::cpu
