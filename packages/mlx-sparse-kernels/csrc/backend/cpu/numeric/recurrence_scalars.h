// The scalar instructions of a recurrence, for one column.
#pragma once

#include <cmath>
#include <complex>

#include "backend/cpu/numeric/columns.h"
#include "ops/recurrence_code.h"

namespace sparse::cpu {

template <class T>
T conjugate_of(T a) {
  if constexpr (!std::is_floating_point_v<T>) a.imag(-a.imag());
  return a;
}

template <class T>
T scaled_quotient(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a / b;
  } else {
    if (b.imag() == 0) return a / b.real();
    const auto size = std::abs(b);
    return plain_product(a, std::conj(b) / size) / size;
  }
}

// The column has `count` registers, which are `stride` apart.
template <class T>
void run_scalars(
    const std::vector<recurrence::Instruction>& code, T* registers, int64_t stride, int64_t count,
    int64_t triangle) {
  using enum recurrence::Opcode;
  const auto r = [=](int64_t index) -> T& { return registers[index * stride]; };
  const auto number = [=](int64_t index) { return std::real(r(index)); };
  // The register of a table's entry, or -1.
  const auto entry = [=](const recurrence::Instruction& in) -> int64_t {
    const auto i = number(in.a);
    if (in.opcode == load || in.opcode == store) return i >= 0 && i < in.d ? in.c + int64_t(i) : -1;
    const auto j = number(in.b);
    if (!(i >= 0 && i <= j && j < count)) return -1;
    const int64_t index = triangle + int64_t(j) * (int64_t(j) + 1) / 2 + int64_t(i);
    return index < count ? index : -1;
  };
  for (int64_t next = 0, end = code.size(); next < end; ++next) {
    const recurrence::Instruction& in = code[next];
    // clang-format off
    switch (in.opcode) {
      case move: r(in.to) = r(in.a); break;
      case plus: r(in.to) = r(in.a) + r(in.b); break;
      case minus: r(in.to) = r(in.a) - r(in.b); break;
      case times: r(in.to) = plain_product(r(in.a), r(in.b)); break;
      case divide: r(in.to) = scaled_quotient(r(in.a), r(in.b)); break;
      case sqrt: r(in.to) = std::sqrt(number(in.a)); break;
      case abs: r(in.to) = std::abs(r(in.a)); break;
      case conj: r(in.to) = conjugate_of(r(in.a)); break;
      case real: r(in.to) = number(in.a); break;
      case less: r(in.to) = number(in.a) < number(in.b); break;
      case less_equal: r(in.to) = number(in.a) <= number(in.b); break;
      case equal: r(in.to) = r(in.a) == r(in.b); break;
      case select: r(in.to) = r(r(in.a) == T{} ? in.c : in.b); break;
      // clang-format on
      case load:
      case load_triangle: {
        const int64_t at = entry(in);
        r(in.to) = at < 0 ? T{} : r(at);
        break;
      }
      case store:
      case store_triangle:
        if (const int64_t at = entry(in); at >= 0) r(at) = r(in.to);
        break;
      default:
        if (in.a < 0 || r(in.a) == T{}) next += in.b - 1;
    }
  }
}

}  // namespace sparse::cpu
