// Checked structure, as the primitives take it.
#pragma once

#include <memory>
#include <mutex>

#include "backend/cpu/runtime/types.h"
#include "ops/common.h"

namespace sparse {

// The sizes that give a pair of index arrays their meaning.
struct Layout {
  bool compressed;  // the first array holds row offsets; otherwise it holds each entry's row
  int32_t rows;
  int32_t columns;
  int32_t size;

  bool operator==(const Layout&) const = default;
  cpu::Entries entries(const int32_t* outer, const int32_t* inner) const;
};

// Stored positions, in int32 arrays that are contiguous and known to be in range.
class Pattern {
 public:
  Pattern(array outer, array inner, bool compressed, int32_t rows, int32_t columns);

  const array& outer() const { return outer_; }
  const array& inner() const { return inner_; }
  const Layout& layout() const { return layout_; }

  // Offsets, indices and order of the entries grouped by row or column. Built on first use, and
  // evaluated then if it can be: a compiled function would rebuild a lazy one on every call.
  const Arrays& grouped(bool by_column, bool sorted = false) const;

  // The most entries in one row or column; if that cannot be read, the number of entries.
  int32_t longest(bool by_column) const;

  // The kin of each row or column. Null if the indices cannot be read, or if few are related.
  std::shared_ptr<const cpu::Kin> kinship(bool by_column) const;

 private:
  array outer_, inner_;
  Layout layout_;
  mutable std::mutex mutex_;
  mutable Arrays groupings_[2][2];
  mutable std::optional<int32_t> longest_[2];
  mutable std::optional<std::shared_ptr<const cpu::Kin>> kinship_[2];
};

// A pattern or its transpose, with a tap for each entry if it is a relation.
struct Sparsity {
  std::shared_ptr<const Pattern> pattern;
  bool transposed = false;
  std::optional<array> taps;
  int32_t tap_count = 0;
  std::vector<Sparsity> factors;  // of the product that this is the mask of; both are read by row
  bool sorted = false;            // whether each row is read in the order of its columns

  const Layout& layout() const { return pattern->layout(); }
  int32_t rows() const { return transposed ? layout().columns : layout().rows; }
  int32_t columns() const { return transposed ? layout().rows : layout().columns; }
  int32_t size() const { return layout().size; }
  bool stored_by_row() const { return layout().compressed && !transposed && !sorted; }
  int32_t longest_row() const { return pattern->longest(transposed); }
  // Of the rows that `by_row` gives.
  std::shared_ptr<const cpu::Kin> kinship() const {
    return sorted ? nullptr : pattern->kinship(transposed);
  }

  Sparsity transpose() const { return {pattern, !transposed, taps, tap_count}; }

  // The arrays that define it, which lead the inputs of a primitive.
  Arrays arrays() const;

  // Offsets, indices and, unless it is stored by row, the order of its values.
  Arrays by_row() const;

  // Whether the same arrays would mean the same to both.
  bool same_form(const Sparsity& other) const;

  // The same, on the arrays that lead `inputs`. A transform may have replaced traced ones, and what
  // was derived from those must not be used again.
  Sparsity rebound(const Arrays& inputs) const;
};

}  // namespace sparse
