#include "backend/cpu/numeric/relation_blas.h"

#include <algorithm>

namespace sparse::cpu {
namespace {

constexpr int64_t kFewestChannels = 64, kMostChannels = 1 << 16;
constexpr int32_t kPairsPerCall = 256;

void gather(Rows from, const int32_t* rows, int32_t count, int64_t width, float* to) {
  for (int32_t p = 0; p < count; ++p) {
    to = std::copy_n(static_cast<const float*>(from.data) + rows[p] * from.stride, width, to);
  }
}

}  // namespace

RelationBlas::RelationBlas(const Kernels& kernels, const Channels& channels) : channels(channels) {
  const auto [narrow, wide] = std::minmax(channels.in, channels.out);
  if (kernels.value_size == sizeof(float) && narrow >= kFewestChannels && wide <= kMostChannels) {
    gemm = bound_gemm<float>;
  }
}

int64_t RelationBlas::scratch_bytes() const {
  return gemm ? kPairsPerCall * (channels.in + channels.out) * sizeof(float) : 0;
}

void RelationBlas::pack_weights(
    const void* weights, int64_t in_stride, int64_t out_stride, void* panel) const {
  for (int64_t i = 0; i < channels.in; ++i) {
    const float* from = static_cast<const float*>(weights) + i * in_stride;
    float* to = static_cast<float*>(panel) + i * channels.padded_out;
    for (int64_t j = 0; j < channels.out; ++j) to[j] = from[j * out_stride];
  }
}

void RelationBlas::relation_matmul(
    const TapPairs& pairs, Rows x, const void* panels, const void* bias, int32_t rows,
    void* scratch, void* out) const {
  const int64_t in = channels.in, width = channels.out, stride = channels.padded_out;
  float* const sums = static_cast<float*>(scratch);
  float *const gathered = sums + rows * stride, *const products = gathered + kPairsPerCall * in;
  std::fill_n(sums, rows * stride, 0.0f);
  for (int32_t row = 0; bias != nullptr && row < rows; ++row) {
    std::copy_n(static_cast<const float*>(bias), width, sums + row * stride);
  }
  for (int32_t tap = 0; tap < pairs.taps; ++tap) {
    const float* weights = static_cast<const float*>(panels) + tap * in * stride;
    for (int32_t first = pairs.starts[tap]; first < pairs.starts[tap + 1]; first += kPairsPerCall) {
      const int32_t count = std::min(kPairsPerCall, pairs.starts[tap + 1] - first);
      gather(x, pairs.sources + first, count, in, gathered);
      gemm(
          kRowMajor, kPlain, kPlain, count, width, in, 1, gathered, in, weights, stride, 0,
          products, width);
      for (int32_t p = 0; p < count; ++p) {
        float* to = sums + pairs.targets[first + p] * stride;
        for (int64_t j = 0; j < width; ++j) to[j] += products[p * width + j];
      }
    }
  }
  for (int32_t row = 0; row < rows; ++row) {
    std::copy_n(sums + row * stride, width, static_cast<float*>(out) + row * channels.out_stride);
  }
}

void RelationBlas::relation_outer(
    const int32_t* sources, const int32_t* targets, int32_t count, Rows a, Rows b, void* scratch,
    void* sums) const {
  const int64_t in = channels.in, width = channels.out;
  float *const left = static_cast<float*>(scratch), *const right = left + kPairsPerCall * in;
  for (int32_t first = 0; first < count; first += kPairsPerCall) {
    const int32_t pairs = std::min(kPairsPerCall, count - first);
    gather(a, sources + first, pairs, in, left);
    gather(b, targets + first, pairs, width, right);
    gemm(
        kRowMajor, kTransposed, kPlain, in, width, pairs, 1, left, in, right, width, 1,
        static_cast<float*>(sums), channels.padded_out);
  }
}

}  // namespace sparse::cpu
