// Operations that check and multiply patterns.
#pragma once

#include "core/primitive.h"

namespace sparse {

// An int32 copy that is safe to use whatever came in, and the first faulty position or -1.
struct CheckIndices {
  static constexpr OperandRule kOperands[] = {index_operand("indices")};
  static constexpr Signature kSignature{"check_indices", kOperands};

  int32_t low, high;
  bool offsets;  // they must also rise from zero to `high`

  bool operator==(const CheckIndices&) const = default;
  Outputs outputs(const Call& call) const { return index_outputs({call[0].shape(), {}}); }
};

// Each entry's row, of a compressed pattern.
struct ExpandRows {
  static constexpr Signature kSignature{"expand_rows"};

  Outputs outputs(const Call& call) const { return index_outputs({{call.patterns[0].size()}}); }
};

// The offsets of the rows of a product of two patterns, ending in -1 if int32 cannot hold them.
struct CountProduct {
  static constexpr Signature kSignature{"count_product"};

  Outputs outputs(const Call& call) const {
    const int64_t rows = call.patterns[0].rows();
    return index_outputs({{axis_length("product_pattern", "the row offsets", rows + 1)}});
  }
};

// Its columns, given those offsets.
struct ListProduct {
  static constexpr OperandRule kOperands[] = {index_operand("indptr")};
  static constexpr Signature kSignature{"list_product", kOperands};

  int32_t size;

  bool operator==(const ListProduct&) const = default;
  Outputs outputs(const Call&) const { return index_outputs({{size}}); }
};

// Takes indices of any integer type.
inline Arrays check_indices(CheckIndices check, array indices, mx::StreamOrDevice asked) {
  const mx::Stream stream = cpu_stream(asked);
  if (indices.dtype() == mx::uint64) {
    // Above 2^63 the cast below would turn an index that is too large into a small negative one.
    indices = mx::minimum(indices, array(INT64_MAX, mx::uint64), stream);
  }
  if (indices.dtype() != mx::int32) indices = mx::astype(indices, mx::int64, stream);
  return apply(check, {}, {indices}, stream);
}

}  // namespace sparse
