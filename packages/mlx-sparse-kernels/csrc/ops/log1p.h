// log(1 + x) of float32 or float64 values. MLX's own takes one element at a time on one thread.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct Log1p {
  static constexpr OperandRule kOperands[] = {{"x", 1}};
  static constexpr Signature kSignature{"log1p", kOperands, ValueTypes::real};

  Outputs outputs(const Call& call) const { return {{{call[0].shape(-1)}, call[0].dtype()}}; }

  Arrays tangents(const Call& call, const Operands& d) const { return {times_slope(call, *d[0])}; }
  Operands cotangents(const Call& call, const Backward& backward) const {
    return {times_slope(call, backward.cotangents[0])};
  }

  static array times_slope(const Call& call, const array& a) {
    return mx::divide(a, mx::add(call[0], array(1, call[0].dtype()), call.stream), call.stream);
  }
};

inline array log1p_of(const array& x, mx::StreamOrDevice stream) {
  const bool wide = x.dtype() == mx::float32 || x.dtype() == mx::float64;
  if (!wide || x.ndim() == 0 || mx::to_stream(stream).device != mx::Device::cpu) {
    return mx::log1p(x, stream);
  }
  return apply(Log1p{}, {}, {x}, stream)[0];
}

}  // namespace sparse
