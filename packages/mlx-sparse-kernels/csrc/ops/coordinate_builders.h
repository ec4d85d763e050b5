// Operations that hash rows of a batch index and one to four coordinates, and find the neighbors
// that a filter covers. Rows from `active` on are padding.
#pragma once

#include <bit>

#include "core/primitive.h"

namespace sparse {

// A step for each axis, so its length is the number of axes.
using AxisSteps = std::vector<int32_t>;

constexpr int64_t kMaxCoordinates = int64_t{1} << 29;

// The table, the distinct values of floor(coordinate / stride), each row's place among those, and
// their count.
struct HashCoordinates {
  enum { kCoords, kActive };
  static constexpr OperandRule kOperands[] = {index_operand("coords"), index_operand("active")};
  static constexpr Signature kSignature{"hash_coordinates", kOperands};

  AxisSteps stride;

  bool operator==(const HashCoordinates&) const = default;
  // The table has a power of two of slots, at most half full, and then a byte of filter for each.
  Outputs outputs(const Call& call) const {
    const int rows = call[kCoords].shape(0), width = stride.size() + 1;
    call.expect(kCoords, -1, width, "columns");
    const int words = std::bit_ceil<uint64_t>(std::max<int64_t>(16, 2 * int64_t{rows})) / 4 * 5;
    return index_outputs({{words}, {rows, width}, {rows}, {1}});
  }
};

// (outputs, taps): the row of `hashed` at output * stride + offset, or -1.
struct FindNeighbors {
  enum { kTable, kHashed, kOutputs, kActive, kOffsets };
  static constexpr OperandRule kOperands[] = {
      index_operand("table"), index_operand("hashed"), index_operand("outputs"),
      index_operand("active"), index_operand("offsets")};
  static constexpr Signature kSignature{"find_neighbors", kOperands};

  AxisSteps stride;

  bool operator==(const FindNeighbors&) const = default;
  Outputs outputs(const Call& call) const {
    const int rows = call[kOutputs].shape(0), taps = call[kOffsets].shape(0);
    const int axes = stride.size();
    call.expect(kHashed, -1, axes + 1, "columns");
    call.expect(kOutputs, -1, axes + 1, "columns");
    call.expect(kOffsets, -1, axes, "columns");
    axis_length("map_kernel", "output rows times taps", int64_t{rows} * taps);
    return index_outputs({{rows, taps}});
  }
};

// Row offsets for the neighbors that are present.
struct CountNeighbors {
  static constexpr OperandRule kOperands[] = {index_operand("neighbors")};
  static constexpr Signature kSignature{"count_neighbors", kOperands};

  Outputs outputs(const Call& call) const { return index_outputs({{call[0].shape(0) + 1}}); }
};

// The source row and the tap of each pair.
struct ListNeighbors {
  enum { kNeighbors, kIndptr };
  static constexpr OperandRule kOperands[] = {index_operand("neighbors"), index_operand("indptr")};
  static constexpr Signature kSignature{"list_neighbors", kOperands};

  int32_t capacity;  // at least the number of pairs

  bool operator==(const ListNeighbors&) const = default;
  Outputs outputs(const Call&) const { return index_outputs({{capacity}, {capacity}}); }
};

}  // namespace sparse
