#include "core/pattern.h"

#include "core/group_entries.h"
#include "core/tracing.h"

namespace sparse {

const Arrays& PatternView::grouped_by_row(bool sorted) const {
  std::lock_guard lock(pattern->mutex_);
  Arrays& grouping = pattern->groupings_[transposed][sorted];
  if (grouping.empty()) {
    // A copy, as a traced grouping holds its primitive, which would hold this pattern in turn.
    const auto copy = std::make_shared<Pattern>(pattern->outer, pattern->inner, storage());
    const Arrays built = group_entries({copy, transposed}, sorted, {});
    if (!is_traced(built)) settle(built);
    grouping = built;
  }
  return grouping;
}

PatternView PatternView::with_arrays(const array& outer, const array& inner) const {
  if (outer.id() == pattern->outer.id() && inner.id() == pattern->inner.id()) return *this;
  return {std::make_shared<Pattern>(outer, inner, storage()), transposed};
}

}  // namespace sparse
