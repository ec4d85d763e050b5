#include "direct/base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <new>

namespace sparse::direct {
namespace {

// From this size on, memory is mapped: it comes in huge pages, and goes back when it is freed.
#if defined(SPARSE_ADDRESS_SANITIZER)
constexpr size_t kLarge = SIZE_MAX;
#else
constexpr size_t kLarge = 2 << 20;
#endif

// A mapping beyond this may be granted, and the process killed when it is used.
double memory_limit() {
  double limit = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (double container = 0; std::ifstream(path) >> container) limit = std::min(limit, container);
  }
  return limit;
}

void* map(double bytes) {
  static const double limit = memory_limit();
  if (bytes > limit) return nullptr;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

}  // namespace

bool can_allocate(double bytes) {
  void* start = map(bytes);
  return start != nullptr && munmap(start, bytes) == 0;
}

void Release::operator()(void* start) const {
  mapped ? void(munmap(start, mapped)) : std::free(start);
}

std::unique_ptr<void, Release> allocate_bytes(size_t bytes) {
  const bool large = bytes >= kLarge;
  void* start = large ? map(bytes) : std::malloc(std::max<size_t>(bytes, 1));
  if (start == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (large) madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return {start, Release{large ? bytes : 0}};
}

}  // namespace sparse::direct
