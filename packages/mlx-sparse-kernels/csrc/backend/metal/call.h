// One launch of a kernel from shared-metal/, made while a primitive is evaluated.
#pragma once

#include <string>

#include "mlx/fast.h"
#include "ops/common.h"

namespace sparse::metal {

// The kernels see these as THREADS, SEGMENT, LONG_ROW and QUEUE.
constexpr int kThreads = 128;  // in every threadgroup; the tiled kernels assume four SIMD groups
constexpr int kSegment = 256;
constexpr int kLongRow = 1024;
constexpr int kQueue = 2048;

using Optional = std::optional<array>;

// Each argument is declared in the kernel under the name given here. Inputs may have any strides,
// and are row-major by the time that the kernel sees them.
class Call {
 public:
  Call(const char* kernel, mx::Stream stream, mx::Shape batch = {})
      : kernel_(kernel), stream_(stream), batch_(std::move(batch)) {}

  Call& input(const char* name, const array&);
  // Also declares has_<name>.
  Call& input(const char* name, const Optional&, mx::Dtype);
  // An input whose leading axes broadcast to the batch.
  Call& operand(const char* name, const array&, int core_rank);
  Call& operand(const char* name, const Optional&, mx::Dtype, int core_rank);
  // A matrix operand whose rows are <name>_step apart. That is zero for one row repeated, which is
  // never copied out: it may stand for far more memory than there is.
  Call& matrix(const char* name, const array&);
  Call& size(const char* name, int64_t value);
  // Each value is compiled on its own.
  Call& constant(const char* name, mx::fast::TemplateArg value);
  // A result of the primitive, which the launch allocates.
  Call& output(const char* name, const array&);
  // An output for later launches of the same evaluation. It lives until the GPU has run them.
  Call& temporary(const char* name, const array&);
  // Makes the outputs atomic, and zero to begin with.
  Call& atomic();

  // Launches tiles x blocks threadgroups for each member of the batch.
  void run(int64_t tiles, int64_t blocks);
  // Launches at least this many threads.
  void run_items(int64_t items);

 private:
  struct Input {
    std::string name;
    Optional data;  // none if it was left out or is empty
    mx::Dtype dtype;
    int core_rank = -1;  // unless it is batched
  };

  std::string declarations() const;
  array parameters() const;

  const char* kernel_;
  mx::Stream stream_;
  mx::Shape batch_;
  std::vector<Input> inputs_;
  std::vector<std::pair<std::string, int64_t>> sizes_;
  std::vector<std::pair<std::string, mx::fast::TemplateArg>> constants_;
  std::vector<std::string> output_names_;
  Arrays outputs_, temporaries_;
  bool atomic_ = false;
};

inline array unallocated(mx::Shape shape, mx::Dtype dtype) {
  return array(std::move(shape), dtype, nullptr, {});
}

}  // namespace sparse::metal
