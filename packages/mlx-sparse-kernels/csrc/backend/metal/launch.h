// One launch of a kernel from shared-metal/, made while a primitive is evaluated. The geometry of a
// launch depends on shapes alone and no values are added atomically, so every run gives the same
// bits.
#pragma once

#include <bit>
#include <string>

#include "backend/cpu/runtime/types.h"
#include "backend/metal/self_check.h"
#include "core/primitive.h"
#include "mlx/fast.h"

namespace sparse::metal {

// The kernels see these as THREADS, SEGMENT, LONG_ROW, TILE_ROWS and TILE_DEPTH.
constexpr int kThreads = 128;  // in every threadgroup; the tiled kernels assume four SIMD groups
constexpr int kSegment = 256;
constexpr int kLongRow = 1024;
constexpr int kTileDepth = 32;  // the terms of each sum that a tile stages at once

constexpr int kLaneBits = 5, kThreadBits = std::countr_zero<unsigned>(kThreads);

using Optional = std::optional<array>;
using cpu::ceil_div;

// Each argument is declared in the kernel under the name given here. Inputs may have any strides,
// and are row-major by the time that the kernel sees them.
class Launch {
 public:
  Launch(const char* kernel, mx::Stream stream, mx::Shape batch = {})
      : kernel_(kernel), stream_(stream), batch_(std::move(batch)) {}

  Launch& input(const char* name, const array&);
  // Also declares has_<name>.
  Launch& input(const char* name, const Optional&, mx::Dtype);
  // An input whose leading axes broadcast to the batch.
  Launch& operand(const char* name, const array&, int core_rank);
  Launch& operand(const char* name, const Optional&, mx::Dtype, int core_rank);
  // A matrix operand whose rows are <name>_step apart. That is zero for one row repeated, which is
  // never copied out: it may stand for far more memory than there is.
  Launch& matrix(const char* name, const array&);
  // An operand that is read where it lies. Declares the stride of each core axis under these names.
  Launch& strided(const char* name, const array&, std::initializer_list<const char*> strides);
  Launch& size(const char* name, int64_t value);
  // Each value is compiled on its own.
  Launch& constant(const char* name, mx::fast::TemplateArg value);
  // Compiles the kernel with this macro defined, as another one that may have other arguments.
  Launch& variant(const char* macro);
  // A result of the primitive, which the launch allocates.
  Launch& output(const char* name, const array&);
  // An output for later launches of the same evaluation. It lives until the GPU has run them.
  Launch& temporary(const char* name, const array&);
  // Makes the outputs atomic, and zero to begin with.
  Launch& atomic();

  // Launches tiles x blocks threadgroups for each member of the batch.
  void run(int64_t tiles, int64_t blocks);
  // Launches at least this many threads.
  void run_items(int64_t items);
  // Launches 2^across_bits threads side by side on each row's channels, times 2^along_bits.
  void run_rows(int64_t rows, int64_t width, int across_bits, int along_bits = 0);

 private:
  struct Input {
    std::string name;
    Optional data;  // none if it was left out or is empty
    mx::Dtype dtype;
    int core_rank = -1;  // unless it is batched
    Optional view;       // the strided array whose memory `data` spans
  };

  std::string declarations() const;
  array parameters() const;

  const char* kernel_;
  std::string variant_;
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

// A temporary with these axes after the batch's.
array batch_of(mx::Shape batch, std::initializer_list<int64_t> extents, mx::Dtype);

// The exponent of the least power of two that is at least `count`, but no more than `most`.
inline int bits_for(int64_t count, int most) {
  return std::min<int>(std::bit_width<uint64_t>(std::max<int64_t>(count, 1) - 1), most);
}

inline int64_t mean_row_length(const PatternView& view) {
  return ceil_div(view.size(), std::max(view.rows(), 1));
}

// Launches with the first pattern bound: grouped by row, or as it is stored. T is the kernel's
// type.
Launch on_rows(const char* kernel, const Evaluation&, mx::Dtype T);
Launch on_entries(const char* kernel, const Evaluation&, mx::Dtype T);

// `partials` is (batch..., chunks, height, width).
void sum_partials(const array& partials, const array& out, mx::Stream);

// A constant of this type makes `launch` the operation's kernel, for the types that pass the
// first-use check of that name.
template <class Op>
struct KernelFor {
  KernelFor(
      void (*launch)(const Op&, const Evaluation&), ChooseLayout layout = always<Layout::stored>,
      const char* check = Op::kSignature.name, ChoosePlan plan = nullptr) {
    add_kernel<Op>(
        Device::gpu, {[launch](const Evaluation& in) { launch(in.arguments<Op>(), in); }, layout,
                      std::bind_front(passes_check, check), plan});
  }
};

}  // namespace sparse::metal
