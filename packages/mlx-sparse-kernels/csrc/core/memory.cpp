#include "core/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <iomanip>

#include "mlx/allocator.h"
#include "mlx/memory.h"
#include "mlx/primitives.h"

#ifdef SPARSE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace sparse {
namespace {

constexpr size_t kAlignment = 64, kHugePage = 2 << 20, kLarge = 2 * kHugePage;
constexpr double kTooLarge = 0x1p62;

[[noreturn]] void refuse(const char* operation, double bytes) {
  fail<OutOfMemory>(
      operation, "needs ", std::fixed, std::setprecision(0), bytes,
      " bytes of memory, which the system refuses.");
}

#ifdef SPARSE_ADDRESS_SANITIZER
// A buffer from the cache may be longer than asked for, and keeps the marks of its last use.
const size_t former_cache_limit = mx::set_cache_limit(0);
#endif

}  // namespace

void require_memory(const char* operation, double bytes) {
  if (bytes < kLarge) return;
  if (bytes > kTooLarge) refuse(operation, bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  // No second try after mx::clear_cache, which waits for the streams and so would hang a kernel.
  if (start == MAP_FAILED) refuse(operation, bytes);
  munmap(start, bytes);
}

mx::allocator::Data checked_malloc(const char* operation, size_t bytes) {
  // MLX counts a failed request as active for good, and would then throttle every evaluation.
  require_memory(operation, bytes);
  try {
    auto data = mx::allocator::malloc(bytes);
    if (data.buffer().ptr() != nullptr) return data;
  } catch (const std::runtime_error&) {
    // On a Mac, memory for the CPU also comes from Metal's allocator, which throws.
  }
  refuse(operation, bytes);
}

AlignedMemory::AlignedMemory(const char* operation, double bytes)
    : data(checked_malloc(operation, static_cast<size_t>(std::min(bytes, kTooLarge)) + kAlignment)),
      size(bytes) {
  char* const raw = static_cast<char*>(data.buffer().raw_ptr());
  const auto address = reinterpret_cast<uintptr_t>(raw);
  offset = -address % kAlignment;
#ifdef MADV_HUGEPAGE
  // MLX keeps only small buffers for reuse, and faulting a large one in 4 KB at a time takes
  // longer than most kernels. This is advice, so a refusal changes nothing.
  if (bytes >= kLarge) {
    const size_t skipped = -address % kHugePage;
    madvise(raw + skipped, size - skipped, MADV_HUGEPAGE);
  }
#endif
  mark_usable(raw, 0, offset);
  mark_usable(raw + offset, size, size + kAlignment - offset);
}

void allocate_output(array& out) {
  AlignedMemory memory(out.has_primitive() ? out.primitive().name() : "scratch", out.nbytes());
  const auto is_long = [](int extent) { return extent > 1; };
  const bool one_axis = out.size() == 0 || std::ranges::count_if(out.shape(), is_long) <= 1;
  out.set_data(
      std::move(memory.data), out.size(), out.strides(), {true, true, one_axis}, memory.offset);
}

void mark_usable(
    [[maybe_unused]] char* start, [[maybe_unused]] int64_t usable, [[maybe_unused]] int64_t bytes) {
#ifdef SPARSE_ADDRESS_SANITIZER
  __asan_poison_memory_region(start, bytes);
  __asan_unpoison_memory_region(start, usable);
#endif
}

}  // namespace sparse
