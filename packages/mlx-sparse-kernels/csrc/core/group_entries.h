// The one operation that the core needs itself, to give a kernel the layout that it reads.
#pragma once

#include "core/primitive.h"

namespace sparse {

// Offsets, indices and order of the entries of each row of the view.
struct GroupEntries {
  static constexpr Signature kSignature{"group_entries"};

  bool sort;  // each row by column

  bool operator==(const GroupEntries&) const = default;
  Outputs outputs(const Call& call) const {
    const PatternView& view = call.patterns[0];
    const int offsets = axis_length("compress", "the row offsets", view.rows() + int64_t{1});
    return index_outputs({{offsets}, {view.size()}, {view.size()}});
  }
};

inline Arrays group_entries(const PatternView& view, bool sort, mx::StreamOrDevice stream) {
  // Entries that arrive row by row are sorted within each column already.
  const bool sorted_anyway = view.storage().compressed && view.transposed;
  return apply(GroupEntries{sort && !sorted_anyway}, {view}, {}, stream);
}

}  // namespace sparse
