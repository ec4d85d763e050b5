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

std::shared_ptr<const void> PatternView::cached_summary(
    void* key,
    const std::function<std::shared_ptr<const void>(const array&, const array&)>& summarize) const {
  const array& indptr = stored_by_row() ? pattern->outer : grouped_by_row(false)[0];
  const array& indices = stored_by_row() ? pattern->inner : grouped_by_row(false)[1];
  for (const array* part : {&indptr, &indices}) {
    if (part->status() != array::Status::available) return nullptr;
  }
  std::lock_guard lock(pattern->mutex_);
  auto& summaries = pattern->summaries_;
  if (const auto known = summaries.find({key, transposed}); known != summaries.end()) {
    return known->second;
  }
  auto summary = summarize(indptr, indices);
  return summaries[{key, transposed}] = std::move(summary);
}

PatternView PatternView::with_arrays(const array& outer, const array& inner) const {
  if (outer.id() == pattern->outer.id() && inner.id() == pattern->inner.id()) return *this;
  return {std::make_shared<Pattern>(outer, inner, storage()), transposed};
}

}  // namespace sparse
