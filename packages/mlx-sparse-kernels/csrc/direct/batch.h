// The factors of a batch of matrices on one pattern, made and used on the thread pool.
#pragma once

#include "backend/cpu/runtime/operand.h"
#include "direct/analysis.h"

namespace sparse::direct {

template <class T>
class Refactored;

// Status, back end, and the entries in the factors or else the bytes that they would need.
constexpr int kReportFields = 3;

// Right-hand sides that go to a back end together.
constexpr int64_t kBlock = 8;

// A member that failed gives NaN. `factor` never throws, and the others only std::bad_alloc.
// `Stored` is float, double or complex<float>.
class Batch {
 public:
  Batch(std::shared_ptr<const Analysis> analysis, int64_t count, bool complex);
  ~Batch();

  // `values` has a contiguous last axis and `batch` as its leading axes.
  template <class Stored>
  void factor(Method, const cpu::Operand& values, const cpu::Extents& batch, int64_t* report);

  // `members` picks the factors for each member of `batch`. `b` may have any strides.
  template <class Stored>
  void solve(
      const cpu::Operand& members, const cpu::Operand& b, const cpu::Extents& batch,
      bool transposed, Stored* out) const;

  // The sign, or the logarithm: that of the modulus for real values, and the complex one otherwise.
  template <class Stored>
  void determinant(
      const cpu::Operand& members, const cpu::Extents& batch, bool give_sign, Stored* out) const;

  // A^-T at the stored positions. `values` are those that were factored, with any strides.
  template <class Stored>
  void sampled_inverse(
      const cpu::Operand& members, const cpu::Operand& values, const cpu::Extents& batch,
      Stored* out) const;

 private:
  template <class T>
  const Factored<T>& member(const cpu::Operand& members, const cpu::Extents&, int64_t index) const;

  std::shared_ptr<const Analysis> analysis_;
  // Holds the factors of the members that share their pivots, if any do.
  std::tuple<std::unique_ptr<Refactored<double>>, std::unique_ptr<Refactored<Complex>>> refactored_;
  std::tuple<std::vector<Factored<double>>, std::vector<Factored<Complex>>> members_;
};

}  // namespace sparse::direct
