// The orders in which a GPU reads a relation. Each plan is one array of several sections, because
// mx.compile merges equal calls only if they have one output. What follows the used part of a
// section is left unwritten.
#pragma once

#include "core/primitive.h"

namespace sparse {

constexpr int kTileRows = 64;  // one for each bit of a step's mask

// The rows sorted by their sets of taps and cut into tiles, with a step for each tap of a tile.
// The sections are:
//
//   the rows in that order;
//   first_steps: for each tile, and one past the last;
//   steps: four words each, which are its first pair, its tap, and the mask of rows that have it;
//   sources: the input row of each pair, sorted by tile, tap and place;
//   places: the place of each pair's row within its tile.
//
// One more step gives the end of the pairs.
struct TileRows {
  static constexpr OperandRule kOperands[] = {index_operand("taps")};
  static constexpr Signature kSignature{"tile_rows", kOperands};

  struct Sections {
    int64_t tiles, first_steps, steps, sources, places, end;
  };

  int32_t tap_count;

  bool operator==(const TileRows&) const = default;
  Sections sections(const PatternView& view) const {
    const int64_t rows = view.rows(), size = view.size();
    const int64_t tiles = (rows + kTileRows - 1) / kTileRows, steps = rows + tiles + 1;
    const int64_t sources = steps + 4 * (std::min(size, tiles * tap_count) + 1);
    return {tiles, rows, steps, sources, sources + size, sources + 2 * size};
  }
  int words(const PatternView& view) const {
    return axis_length("relation_matmul", "the GPU's plan", sections(view).end);
  }
  Outputs outputs(const Call& call) const { return index_outputs({{words(call.patterns[0])}}); }
};

// Where each tap's pairs start, and one past the last; then each pair's input row and output row.
struct SortByTap {
  static constexpr OperandRule kOperands[] = {index_operand("taps")};
  static constexpr Signature kSignature{"sort_by_tap", kOperands};

  int32_t tap_count;

  bool operator==(const SortByTap&) const = default;
  int words(const PatternView& view) const {
    return axis_length(
        "relation_outer", "the GPU's plan", 2 * int64_t{view.size()} + tap_count + 1);
  }
  Outputs outputs(const Call& call) const { return index_outputs({{words(call.patterns[0])}}); }
};

}  // namespace sparse
