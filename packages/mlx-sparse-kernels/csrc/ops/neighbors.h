// Searches among (rows, axes) points, within each batch. A row whose batch is negative is padding.
// Without queries, the points are their own. No output carries a derivative: the caller gathers the
// neighbors to get those of the distances.
#pragma once

#include "core/primitive.h"

namespace sparse {

struct SearchOperands {
  enum { kPoints, kBatches, kQueries, kQueryBatches, kOffsets };
  static constexpr OperandRule kOperands[] = {
      {"points", kUnbatched, Cast::promote, Role::constant},
      index_operand("batch_indices"),
      {"queries", kUnbatched, Cast::promote, Role::constant},
      index_operand("query_batch_indices"),
      index_operand("offsets")};

  bool operator==(const SearchOperands&) const = default;

  static int count_queries(const Call& call) {
    const int queries = call[call.operands[kQueries] ? kQueries : kPoints].shape(0);
    call.expect(kBatches, 0, call[kPoints].shape(0), "rows");
    call.expect(kQueries, 1, call[kPoints].shape(1), "columns");
    call.expect(kQueryBatches, 0, queries, "rows");
    return queries;
  }
};

// The rows and squared distances of each query's nearest points: (queries, most), or with offsets
// (total,).
struct NearestPoints : SearchOperands {
  static constexpr Signature kSignature{"nearest_points", kOperands, ValueTypes::at_least_float32};

  double limit;  // the largest squared distance
  int32_t most, total;

  bool operator==(const NearestPoints&) const = default;
  Outputs outputs(const Call& call) const {
    const int queries = count_queries(call);
    const mx::Shape shape = call.operands[kOffsets] ? mx::Shape{total} : mx::Shape{queries, most};
    return {{shape, mx::int32}, {shape, call[kPoints].dtype()}};
  }
};

// How many of those each query has.
struct CountPoints : SearchOperands {
  static constexpr Signature kSignature{"count_points", kOperands, ValueTypes::at_least_float32};

  double limit;
  int32_t most;

  bool operator==(const CountPoints&) const = default;
  Outputs outputs(const Call& call) const { return index_outputs({{count_queries(call)}}); }
};

// For each batch: its lowest row, and then each time the row farthest from those before.
struct FarthestPoints : SearchOperands {
  static constexpr Signature kSignature{"farthest_points", kOperands, ValueTypes::at_least_float32};

  int32_t batches, samples;

  bool operator==(const FarthestPoints&) const = default;
  Outputs outputs(const Call& call) const {
    count_queries(call);
    return index_outputs({{batches, samples}});
  }
};

}  // namespace sparse
