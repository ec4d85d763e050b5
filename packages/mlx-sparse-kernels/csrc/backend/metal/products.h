// The launches behind each operation on values. Their geometry depends on shapes alone and nothing
// adds atomically, so results have the same bits on every run.
#pragma once

#include "backend/metal/call.h"
#include "ops/channels.h"
#include "ops/sparsity.h"

namespace sparse::metal {

// Entries grouped by row.
struct Rows {
  array indptr;
  array indices;
  Optional order;  // where each entry's value is stored, unless in this same order
};

// One evaluation of a Product, whose result is not empty.
struct Job {
  mx::Stream stream;
  mx::Shape batch;
  const Sparsity& sparsity;  // for its sizes; its arrays may be placeholders
  array outer, inner;        // as stored, not transposed
  Optional taps;
  std::optional<Rows> by_row;  // set if the primitive reads rows
  std::vector<Rows> factors;
  Arrays operands;
  array out;

  Optional optional(size_t i) const {
    return i < operands.size() ? Optional(operands[i]) : std::nullopt;
  }
};

void spmm(const Job&);
void sddmm(const Job&);
void segment_argmax(const Job&, bool give_columns);
// The factors are A and the transpose of B, both sorted.
void masked_spgemm(const Job&);
void relation_matmul(const Job&, int groups);
void relation_outer(const Job&, int groups);

void channel_affine(const ChannelSlots::Operands&, bool rectify, const array& out, mx::Stream);
void channel_sums(const ChannelSlots::Operands&, const array& out, mx::Stream);

}  // namespace sparse::metal
