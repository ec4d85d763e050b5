// Memory for factors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace sparse::direct {

// Whether the machine has this many bytes, and the process may map them now.
bool can_allocate(double bytes);

struct Release {
  size_t mapped = 0;  // zero for memory from malloc
  void operator()(void*) const;
};

// Not initialized. Throws std::bad_alloc.
std::unique_ptr<void, Release> allocate_bytes(size_t bytes);

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t size) { reserve(size); }

  T* data() const { return static_cast<T*>(memory_.get()); }

  // Makes room for this many, and may lose the contents.
  T* reserve(int64_t size) {
    if (size > size_ || !memory_) {
      memory_.reset();
      memory_ = allocate_bytes(size * sizeof(T));
      size_ = size;
    }
    return data();
  }

 private:
  std::unique_ptr<void, Release> memory_;
  int64_t size_ = 0;
};

}  // namespace sparse::direct
