// Runs a compiled kernel with one fiber for each GPU thread.
//
// A SIMD group runs as far ahead as it can, and groups and lanes go in shuffled order, so a missing
// barrier reads stale or poisoned memory. A repeated launch takes them in the reverse order, so
// that each pair of threads is tried both ways. Buffers touch a guard page, and inputs are
// read-only.
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "backend/simulator/api.h"

using sparse::metal::SimulatedBuffer;
using sparse::metal::SimulatedLaunch;

// Saves the callee-saved registers and the stack pointer in *from, and resumes `to`.
extern "C" __attribute__((visibility("hidden"))) void switch_fiber(void** from, void* to);
asm(R"(
.text
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace {

constexpr int kWidth = 32, kMaxThreads = 256, kMaxBuffers = 31, kMaxVariables = 16;
constexpr int64_t kThreadgroupBytes = 32768;
// Not a multiple of the page size, or the tops of all stacks would share a cache set.
constexpr int64_t kStackBytes = 32768 + 192;
// The first launches of a kernel run twice, in opposite orders, and must give the same bits.
constexpr int64_t kRepeatedLaunches = 40;
// NaN in every floating-point type, and far out of range as an index.
constexpr uint16_t kPoisons[] = {0x7fa5, 0x7fd3};

// Memory between two guards, with a second view that is read-only.
class Region {
 public:
  static constexpr int64_t kBytes = int64_t{1} << 30;

  char* place(int64_t bytes, bool at_end) {
    if (writable_ == nullptr) {
      const int file = memfd_create("simulated buffer", MFD_CLOEXEC);
      if (file < 0 || ftruncate(file, kBytes) != 0) abort();
      writable_ = map(file, PROT_READ | PROT_WRITE);
      read_only_ = map(file, PROT_READ);
      close(file);
    }
    return writable_ + (at_end ? kBytes - bytes : 0);
  }
  char* read_only(char* place) const { return read_only_ + (place - writable_); }

 private:
  static char* map(int file, int protection) {
    void* all = mmap(nullptr, 3 * kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED) abort();
    char* middle = static_cast<char*>(all) + kBytes;
    if (mmap(middle, kBytes, protection, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) abort();
    return middle;
  }

  char *writable_ = nullptr, *read_only_ = nullptr;
};

enum class State { running, exchanging, at_barrier, finished };

struct Fiber {
  void* stack = nullptr;
  State state;
  int line;
  uint64_t value;
  uint64_t matrix_calls;  // a digest of them
  uint32_t ids[4];        // in the threadgroup, and then the threadgroup's position
  Fiber* next;            // the lane to run after this one, or null for the scheduler
};

struct Machine {
  std::mutex mutex;
  Region regions[kMaxBuffers], variable_regions[kMaxVariables];
  char* buffers[kMaxBuffers];
  char* variables[kMaxVariables];
  int64_t variable_bytes;
  void (*entry)(char* const*, const uint32_t*);
  Fiber fibers[kMaxThreads];
  alignas(64) char stacks[kMaxThreads][kStackBytes];
  Fiber* current;
  void* scheduler;
  uint64_t exchanged[kWidth + 1];
  bool variant;  // picks the poison, the guarded end of each buffer and the direction of the order
  std::minstd_rand random;
  uint32_t order_seed;  // shared by both runs of a launch
  sigjmp_buf escape;
  const char* fault;
  std::map<const void*, int64_t> launches;
  std::vector<std::pair<const void*, const char*>> faults;
  struct sigaction previous[NSIG];
};

Machine& machine = *new Machine();
thread_local bool in_kernel = false;

[[noreturn]] void fail(const char* fault) {
  machine.fault = fault;
  siglongjmp(machine.escape, 1);
}

void on_signal(int signal) {
  if (!in_kernel) {
    sigaction(signal, &machine.previous[signal], nullptr);
    raise(signal);
    return;
  }
  fail(
      signal == SIGSEGV ? "an access out of bounds, or a write to an input"
                        : "an overflow, a division by zero or an index out of bounds");
}

void catch_signals() {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_NODEFER;
  for (int signal : {SIGSEGV, SIGILL, SIGFPE})
    sigaction(signal, &action, &machine.previous[signal]);
}

void poison(char* data, int64_t bytes) {
  std::fill_n(reinterpret_cast<uint16_t*>(data), bytes / 2, kPoisons[machine.variant]);
}

bool is_poison(const char* at, int64_t bytes, bool variant) {
  const uint32_t pattern = kPoisons[variant] * 0x00010001u;
  return at[1] == 0x7f && std::memcmp(at, &pattern, bytes) == 0;
}

// Whether some output is poison in the kept result and, with `twice`, in the latest one as well.
bool left_poison(const SimulatedLaunch& launch, bool twice) {
  for (int i = launch.inputs; i < launch.inputs + launch.outputs; ++i) {
    const auto [kept, bytes, itemsize] = launch.buffers[i];
    // Each half of a complex number is written on its own.
    const int64_t step = std::min<int64_t>(itemsize, 4);
    for (int64_t at = 0; at < bytes; at += step) {
      if (is_poison(kept + at, step, machine.variant != twice) &&
          (!twice || is_poison(machine.buffers[i] + at, step, machine.variant))) {
        return true;
      }
    }
  }
  return false;
}

void suspend(State state, int line) {
  Fiber& fiber = *machine.current;
  fiber.state = state;
  fiber.line = line;
  machine.current = fiber.next;
  switch_fiber(&fiber.stack, fiber.next ? fiber.next->stack : machine.scheduler);
}

[[noreturn]] void fiber_main() {
  for (;;) {
    machine.entry(machine.buffers, machine.current->ids);
    suspend(State::finished, 0);
  }
}

void reset_fibers(int threads) {
  for (int i = 0; i < threads; ++i) {
    // Six registers, the address to resume at, and a slot that aligns the stack as a call would.
    void** top = reinterpret_cast<void**>(machine.stacks[i] + kStackBytes) - 8;
    top[6] = reinterpret_cast<void*>(fiber_main);
    machine.fibers[i].stack = top;
  }
}

// Runs one SIMD group until it finishes or reaches a barrier.
void run_simd_group(Fiber* lanes, int first, int step) {
  if (machine.variant) {
    step = kWidth - step;
    first = (first + step) % kWidth;
  }
  for (int i = 0; i < kWidth; ++i) {
    lanes[(first + i * step) % kWidth].next =
        i + 1 < kWidth ? &lanes[(first + (i + 1) * step) % kWidth] : nullptr;
  }
  for (;;) {
    machine.current = &lanes[first];
    switch_fiber(&machine.scheduler, machine.current->stack);
    for (int i = 0; i < kWidth; ++i) {
      if (lanes[i].state != lanes[0].state || lanes[i].line != lanes[0].line ||
          lanes[i].matrix_calls != lanes[0].matrix_calls) {
        fail("the lanes of a SIMD group diverged at a SIMD operation or a barrier");
      }
      machine.exchanged[i] = lanes[i].value;
    }
    if (lanes[0].state != State::exchanging) return;
  }
}

void run_threadgroup(int threads, uint32_t seed, uint32_t x, uint32_t y, uint32_t z) {
  std::fill_n(machine.variables, kMaxVariables, nullptr);
  machine.variable_bytes = 0;
  for (int i = 0; i < threads; ++i) {
    Fiber& fiber = machine.fibers[i];
    fiber.matrix_calls = 0;
    std::ranges::copy(std::initializer_list<uint32_t>{uint32_t(i), x, y, z}, fiber.ids);
  }
  int order[kMaxThreads / kWidth];
  const int groups = threads / kWidth;
  std::iota(order, order + groups, 0);
  std::minstd_rand random(seed);
  do {
    std::shuffle(order, order + groups, random);
    const int first = random() % kWidth, step = random() % kWidth | 1;
    for (int i = 0; i < groups; ++i) {
      const int group = order[machine.variant ? groups - 1 - i : i];
      run_simd_group(machine.fibers + group * kWidth, first, step);
    }
    for (int i = 0; i < threads; i += kWidth) {
      if (machine.fibers[i].line != machine.fibers[0].line) {
        fail("not every thread of a threadgroup reached the same barrier");
      }
    }
  } while (machine.fibers[0].state != State::finished);
}

void run_grid(const SimulatedLaunch& launch) {
  const int threads = launch.threadgroup[0];
  const auto [width, height, depth] = launch.grid;
  if (threads < kWidth || threads > kMaxThreads || threads % kWidth != 0 ||
      launch.threadgroup[1] != 1 || launch.threadgroup[2] != 1 || width % threads != 0 ||
      std::min({width, height, depth}) < 1) {
    fail("the grid must be whole threadgroups, each a row of 1 to 8 SIMD groups");
  }
  for (int i = 0; i < launch.inputs + launch.outputs; ++i) {
    const SimulatedBuffer& buffer = launch.buffers[i];
    if (buffer.bytes > Region::kBytes) fail("a buffer is too large to simulate");
    char* place = machine.regions[i].place(buffer.bytes, machine.variant || buffer.bytes == 0);
    if (i < launch.inputs) {
      std::copy_n(buffer.data, buffer.bytes, place);
      place = machine.regions[i].read_only(place);
    } else if (launch.zeroed) {
      std::fill_n(place, buffer.bytes, 0);
    } else {
      poison(place, buffer.bytes);
    }
    machine.buffers[i] = place;
  }
  reset_fibers(threads);
  const int64_t columns = width / threads, count = columns * height * depth;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = machine.variant ? i : count - 1 - i;
    const uint32_t seed = machine.order_seed + at * 0x9e3779b9u;
    run_threadgroup(threads, seed, at % columns, at / columns % height, at / columns / height);
  }
}

void run_and_check(const SimulatedLaunch& launch) {
  const int64_t earlier = machine.launches[launch.kernel]++;
  const int end = launch.inputs + launch.outputs;
  machine.variant = earlier % 2;
  machine.order_seed = machine.random();
  run_grid(launch);
  for (int i = launch.inputs; i < end; ++i) {
    std::copy_n(machine.buffers[i], launch.buffers[i].bytes, launch.buffers[i].data);
  }
  // A result may equal one poison by chance, but not both.
  const bool suspect = left_poison(launch, false);
  if (!suspect && earlier >= kRepeatedLaunches) return;
  machine.variant = !machine.variant;
  run_grid(launch);
  if (suspect && left_poison(launch, true))
    fail("an output was left unwritten, or came from unwritten memory");
  // The order of atomic operations may show in their output.
  for (int i = launch.inputs; i < end && !launch.zeroed; ++i) {
    const SimulatedBuffer& buffer = launch.buffers[i];
    if (!std::equal(buffer.data, buffer.data + buffer.bytes, machine.buffers[i])) {
      fail("the result depends on the order of threads");
    }
  }
}

}  // namespace

// Called by kernels.
extern "C" {

const uint64_t* simulator_exchange(uint64_t value, int line) {
  machine.current->value = value;
  suspend(State::exchanging, line);
  machine.exchanged[kWidth] = machine.current->ids[0] % kWidth;
  return machine.exchanged;
}

void simulator_barrier(int line) {
  suspend(State::at_barrier, line);
}

void* simulator_threadgroup_memory(int variable, uint64_t bytes) {
  if (variable >= kMaxVariables) fail("too many threadgroup variables to simulate");
  char*& memory = machine.variables[variable];
  if (memory == nullptr) {
    machine.variable_bytes += bytes;
    if (machine.variable_bytes > kThreadgroupBytes) fail("more than 32 KB of threadgroup memory");
    memory = machine.variable_regions[variable].place(bytes, machine.variant);
    poison(memory, bytes);
  }
  return memory;
}

bool simulator_in_step(uint64_t arguments, int line) {
  Fiber& fiber = *machine.current;
  fiber.matrix_calls = (fiber.matrix_calls + arguments) * 0x9e3779b97f4a7c15u + line;
  return fiber.ids[0] % kWidth == 0;
}

bool simulator_fails_spuriously() {
  return machine.random() % 4 == 0;
}

// The compiler's routine for float to bfloat, which older libgcc lacks. The result is in the low
// bits of a floating-point register.
float __truncsfbf2(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>(
      value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Called by the extension and the tests.

void simulator_run(const SimulatedLaunch* launch) {
  const std::lock_guard lock(machine.mutex);
  static std::once_flag once;
  std::call_once(once, catch_signals);
  machine.entry = reinterpret_cast<decltype(machine.entry)>(const_cast<void*>(launch->kernel));
  if (sigsetjmp(machine.escape, 0) == 0) {
    in_kernel = true;
    run_and_check(*launch);
  } else {
    machine.faults.emplace_back(launch->kernel, machine.fault);
    // Zero is a safe index for whatever reads these next.
    for (int i = launch->inputs; i < launch->inputs + launch->outputs; ++i) {
      std::fill_n(launch->buffers[i].data, launch->buffers[i].bytes, 0);
    }
  }
  in_kernel = false;
}

void simulator_seed(uint32_t seed) {
  const std::lock_guard lock(machine.mutex);
  machine.random.seed(seed);
}

int64_t simulator_launches(const void* kernel) {
  const std::lock_guard lock(machine.mutex);
  return machine.launches[kernel];
}

// Removes one fault and gives its kernel, or gives null.
const char* simulator_take_fault(const void** kernel) {
  const std::lock_guard lock(machine.mutex);
  if (machine.faults.empty()) return nullptr;
  const auto [source, fault] = machine.faults.back();
  machine.faults.pop_back();
  *kernel = source;
  return fault;
}
}
