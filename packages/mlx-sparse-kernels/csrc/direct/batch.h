// The factors of a batch of matrices on one pattern, made and used on the thread pool.
#pragma once

#include <array>

#include "backend/cpu/runtime/operand.h"
#include "direct/analysis.h"

namespace sparse::direct {

template <class T>
class Refactored;

// Status, back end, and the entries in the factors or else the bytes that they would need.
constexpr int kReportFields = 3;

// Right-hand sides that go to a back end together.
constexpr int64_t kBlock = 8;

// The type that is factored, for values of this one.
template <class Stored>
using Wide = std::conditional_t<std::is_floating_point_v<Stored>, double, Complex>;

// A row-major (batch..., rows, width) array as an operand.
template <class T>
cpu::Operand columns_of(const T* data, cpu::Extents shape, int64_t rows, int64_t width) {
  shape.insert(shape.end(), {rows, width});
  cpu::Extents strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return {reinterpret_cast<const char*>(data), sizeof(T), shape, strides, 2};
}

// A member that failed gives NaN. `factor` never throws, and the others only std::bad_alloc.
// `Stored` is float or double, or a complex number of either.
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

  // The relative change in the solutions `x`, which are row-major, that rounding the system to
  // single precision may have caused. Only the `wanted` range of rows counts. Zero if x is.
  template <class Stored>
  void rounding_error(
      const cpu::Operand& members, const cpu::Operand& values, const cpu::Operand& x,
      const cpu::Extents& batch, bool transposed, std::array<int32_t, 2> wanted, float* out) const;

  bool is_complex() const { return !std::get<1>(members_).empty(); }

 private:
  template <class T>
  const Factored<T>& member(
      const cpu::Operand& members, const cpu::Extents& batch, int64_t index) const {
    const auto* number = reinterpret_cast<const int32_t*>(members.member(batch, index));
    return std::get<std::vector<Factored<T>>>(members_).at(*number);
  }

  std::shared_ptr<const Analysis> analysis_;
  // Holds the factors of the members that share their pivots, if any do.
  std::tuple<std::unique_ptr<Refactored<double>>, std::unique_ptr<Refactored<Complex>>> refactored_;
  std::tuple<std::vector<Factored<double>>, std::vector<Factored<Complex>>> members_;
};

}  // namespace sparse::direct
