#include "ops/dispatch.h"

#include <atomic>
#include <cstring>

#include "backend/cpu/runtime/scratch.h"
#include "mlx/backend/cpu/encoder.h"
#include "ops/memory.h"

namespace sparse {
namespace {

// Less than this is not worth two system calls.
constexpr double kLeastReserved = 256 << 10;

// The name of the operation that starved, if any did.
thread_local const auto starved = std::make_shared<std::atomic<const char*>>(nullptr);

struct Blank {
  void* data;
  int byte;
  size_t count;
};

}  // namespace

void dispatch(
    mx::Primitive& primitive, const Arrays& outputs, double scratch_bytes,
    std::function<void()> kernel) {
  raise_if_starved();
  const char* const name = primitive.name();
  const auto reserved =
      scratch_bytes < kLeastReserved ? nullptr : std::make_shared<Reservation>(name, scratch_bytes);
  std::vector<Blank> blanks;
  for (const array& out : outputs) {
    // All ones is NaN in every value type, and zeros are indices that can be followed.
    const int byte = mx::issubdtype(out.dtype(), mx::inexact) ? 0xff : 0;
    if (out.size() > 0) blanks.push_back({data_of<void>(out), byte, out.nbytes()});
  }
  mx::cpu::get_command_encoder(primitive.stream())
      .dispatch([name, reserved, report = starved, blanks = std::move(blanks),
                 kernel = std::move(kernel)] {
        if (reserved) reserved->release();
        try {
          kernel();
        } catch (...) {
          for (const auto& [data, byte, count] : blanks) std::memset(data, byte, count);
          *report = name;
        }
      });
}

void raise_if_starved() {
  if (const char* operation = starved->exchange(nullptr)) {
    fail<OutOfMemory>(operation, "ran out of memory while it ran, and its result is not valid.");
  }
}

cpu::ValueType to_cpu(mx::Dtype dtype) {
  if (dtype == mx::float16) return cpu::ValueType::float16;
  if (dtype == mx::bfloat16) return cpu::ValueType::bfloat16;
  if (dtype == mx::float64) return cpu::ValueType::float64;
  return dtype == mx::complex64 ? cpu::ValueType::complex64 : cpu::ValueType::float32;
}

cpu::Operand to_cpu(const array& a, int core_rank) {
  // Kernels compute the addresses of empty rows too, which is undefined from null.
  alignas(cpu::kCacheLine) static const char kEmpty = 0;
  return {
      a.size() == 0 ? &kEmpty : a.data<char>(),
      static_cast<int>(a.itemsize()),
      {a.shape().begin(), a.shape().end()},
      {a.strides().begin(), a.strides().end()},
      core_rank};
}

PackedOperand::PackedOperand(const array& a, int core_rank, bool any_strides)
    : source_(to_cpu(a, core_rank)) {
  if (const int64_t bytes = any_strides ? 0 : source_.packed_bytes()) copy_ = cpu::allocate(bytes);
}

}  // namespace sparse
