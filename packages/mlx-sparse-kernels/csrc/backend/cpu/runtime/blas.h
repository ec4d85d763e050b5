// The matrix products of a BLAS that is bound at run time. Accelerate's reach a Mac's matrix unit.
#pragma once

#include <atomic>

namespace sparse::cpu {

constexpr int kRowMajor = 101, kColumnMajor = 102, kPlain = 111, kTransposed = 112;

template <class R>
using Gemm = void(
    int order, int transpose_a, int transpose_b, int m, int n, int k, R alpha, const R* a, int lda,
    const R* b, int ldb, R beta, R* c, int ldc);

// Null where our own tiles are used.
template <class R>
inline std::atomic<Gemm<R>*> bound_gemm{nullptr};

}  // namespace sparse::cpu
