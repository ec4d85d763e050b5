// Wide float32 convolutions as calls of cblas_sgemm on gathered rows.
#pragma once

#include "backend/cpu/runtime/blas.h"
#include "backend/cpu/runtime/kernels.h"

namespace sparse::cpu {

// Each function stands in for the vector kernel of its name. A panel is one (in, padded_out)
// matrix.
struct RelationBlas {
  // Has no `gemm` unless a BLAS is bound and the channels repay the gathering.
  RelationBlas(const Kernels&, const Channels&);

  // What it needs beyond the sums of `relation_matmul`.
  int64_t scratch_bytes() const;

  void pack_weights(const void* weights, int64_t in_stride, int64_t out_stride, void* panel) const;
  void relation_matmul(
      const TapPairs&, Rows x, const void* panels, const void* bias, int32_t rows, void* scratch,
      void* out) const;
  void relation_outer(
      const int32_t* sources, const int32_t* targets, int32_t count, Rows a, Rows b, void* scratch,
      void* sums) const;

  Gemm<float>* gemm = nullptr;
  Channels channels;
};

}  // namespace sparse::cpu
