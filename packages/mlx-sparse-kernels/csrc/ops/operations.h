// The operations on values. The Python package documents them.
#pragma once

#include "ops/sparsity.h"

namespace sparse {

array spmm(const Sparsity&, const std::optional<array>& values, const array& x, mx::StreamOrDevice);

array sddmm(const Sparsity&, const array& a, const array& b, mx::StreamOrDevice);

array segment_argmax(
    const Sparsity&, const std::optional<array>& values, const array& x, bool give_columns,
    mx::StreamOrDevice);

array masked_spgemm(
    const Sparsity& mask, const Sparsity& left, const array& a, const Sparsity& right,
    const array& b, mx::StreamOrDevice);

array relation_matmul(
    const Sparsity&, const array& x, const array& weights, const std::optional<array>& bias,
    int groups, mx::StreamOrDevice);

array relation_outer(
    const Sparsity&, const array& a, const array& b, int groups, mx::StreamOrDevice);

}  // namespace sparse
