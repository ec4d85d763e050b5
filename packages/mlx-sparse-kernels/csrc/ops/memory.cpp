#include "ops/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <iomanip>

#include "backend/cpu/runtime/scratch.h"
#include "backend/cpu/runtime/types.h"
#include "mlx/allocator.h"
#include "mlx/memory.h"

namespace sparse {
namespace {

constexpr size_t kHugePage = 2 << 20, kLarge = 2 * kHugePage;

[[noreturn]] void refuse(const char* operation, double bytes) {
  fail<OutOfMemory>(
      operation, "needs ", std::fixed, std::setprecision(0), bytes,
      " bytes of memory, which the system refuses.");
}

struct Aligned {
  mx::allocator::Data data;
  int64_t offset;

  char* start() const { return static_cast<char*>(data.buffer().raw_ptr()) + offset; }
};

// MLX's CPU allocator aligns to eight bytes, which would split every vector across two lines.
Aligned allocate_aligned(const char* operation, size_t bytes) {
  auto data = checked_malloc(operation, bytes + cpu::kCacheLine);
  char* const raw = static_cast<char*>(data.buffer().raw_ptr());
  const auto address = reinterpret_cast<uintptr_t>(raw);
  const int64_t offset = -address % cpu::kCacheLine;
#ifdef MADV_HUGEPAGE
  // MLX keeps only small buffers for reuse, and faulting a large one in 4 KB at a time takes
  // longer than most kernels. This is advice, so a refusal changes nothing.
  if (bytes >= kLarge) {
    const size_t skipped = -address % kHugePage;
    madvise(raw + skipped, bytes - skipped, MADV_HUGEPAGE);
  }
#endif
  cpu::mark_usable(raw, 0, offset);
  cpu::mark_usable(raw + offset, bytes, bytes + cpu::kCacheLine - offset);
  return {std::move(data), offset};
}

#ifdef SPARSE_ADDRESS_SANITIZER
// A buffer from the cache may be longer than asked for, and keeps the marks of its last use.
const size_t former_cache_limit = mx::set_cache_limit(0);
#endif

}  // namespace

Reservation::Reservation(const char* operation, double bytes) {
  if (bytes > 0x1p62) refuse(operation, bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  // No second try after mx::clear_cache, which waits for the streams and so would hang a kernel.
  if (start == MAP_FAILED) refuse(operation, bytes);
  start_ = start;
  bytes_ = bytes;
}

void Reservation::release() {
  if (start_ != nullptr) munmap(std::exchange(start_, nullptr), bytes_);
}

mx::allocator::Data checked_malloc(const char* operation, size_t bytes) {
  // MLX counts a failed request as active for good, and would then throttle every evaluation.
  if (bytes >= kLarge) Reservation(operation, bytes).release();
  auto data = mx::allocator::malloc(bytes);
  if (data.buffer().ptr() == nullptr) refuse(operation, bytes);
  return data;
}

std::shared_ptr<char> cpu::allocate(int64_t bytes) {
  const auto memory = std::make_shared<Aligned>(allocate_aligned("scratch", bytes));
  return {memory, memory->start()};
}

void allocate_output(array& out) {
  auto [data, offset] =
      allocate_aligned(out.has_primitive() ? out.primitive().name() : "scratch", out.nbytes());
  const bool one_axis = out.size() == 0 || std::ranges::count_if(out.shape(), [](int extent) {
                                             return extent > 1;
                                           }) <= 1;
  out.set_data(std::move(data), out.size(), out.strides(), {true, true, one_axis}, offset);
}

}  // namespace sparse
