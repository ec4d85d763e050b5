// Products of dense blocks, by our register tiles or by a BLAS.
#pragma once

#include "backend/cpu/runtime/dense_kernels.h"
#include "direct/base/backend.h"
#include "direct/base/library.h"
#include "direct/base/memory.h"

namespace sparse::direct {

template <class T>
using Block = cpu::DenseBlock<T>;

template <class T>
constexpr int kParts = kIsComplex<T> ? 2 : 1;

template <class T>
auto* reals(T* x) {
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const double, double>*>(x);
}

template <class T>
Block<double> reals(Block<T> block) {
  return {reals(block.data), block.stride * kParts<T>, block.shrink * kParts<T>};
}

// Without the checks for infinity that make std::complex slow.
inline double times(double a, double b) {
  return a * b;
}
inline Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// A symmetric or Hermitian matrix with blocks of one or two rows on its diagonal.
template <class T>
struct BlockDiagonal {
  const T* diagonal = nullptr;   // null for the identity
  const T* couplings = nullptr;  // the entry below each diagonal one; null if all are zero
  bool hermitian = false;

  T mirror(T entry) const { return hermitian ? conjugate(entry) : entry; }
  BlockDiagonal from(int32_t k) const {
    return {diagonal + k, couplings ? couplings + k : nullptr, hermitian};
  }
  // Entry k of this matrix times row i of b, which is conjugated if this is Hermitian.
  T weigh(const Block<T>& b, int32_t i, int32_t k) const {
    if (!diagonal) return b.column(k)[i];
    const T own = times(diagonal[k], mirror(b.column(k)[i]));
    if (!couplings) return own;
    if (couplings[k] != T{}) return own + times(mirror(couplings[k]), mirror(b.column(k + 1)[i]));
    if (k == 0 || couplings[k - 1] == T{}) return own;
    return own + times(couplings[k - 1], mirror(b.column(k - 1)[i]));
  }
};

// c -= a d b^T, or with b^H if d is Hermitian.
template <class T>
struct Product {
  Block<T> c, a, b;
  int32_t rows, columns, depth;
  BlockDiagonal<T> d = {};
  bool lower = false;      // leave out what is above the diagonal of c
  bool overwrite = false;  // take c to be zero; the depth must not be
};

// Keeps the room for products. Results do not depend on the number of threads.
class Multiplier {
 public:
  explicit Multiplier(int threads) : left_(threads) {}

  int threads() const { return left_.size(); }
  template <class T>
  void subtract(const Product<T>&);

 private:
  std::vector<Buffer<double>> left_;
  Buffer<double> right_;
};

// Large products and wide convolutions use this library from now on, or our tiles if the path is
// empty.
void bind_blas(const std::string& path);

// Like cpu::parallel_for, but tasks start in their order, so the longest can go first.
void parallel_in_order(int64_t tasks, int threads, const std::function<void(int64_t, int)>& body);

}  // namespace sparse::direct
