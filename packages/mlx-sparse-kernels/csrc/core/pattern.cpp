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

std::optional<array> PatternView::plan(
    BuildPlan build, const array& taps, int32_t tap_count) const {
  if (!is_constant(pattern->outer) || !is_constant(pattern->inner) || !is_constant(taps)) {
    return std::nullopt;
  }
  // Any number of relations may share a pattern, and it outlives them.
  constexpr size_t kMostPlans = 16;
  std::lock_guard lock(pattern->mutex_);
  auto& plans = pattern->plans_;
  const auto kept = std::ranges::find_if(plans, [&](const Pattern::KeptPlan& other) {
    return other.build == build && other.transposed == transposed && other.tap_count == tap_count &&
           other.taps.id() == taps.id();
  });
  if (kept != plans.end()) {
    plans.splice(plans.begin(), plans, kept);
  } else {
    plans.push_front({build, transposed, tap_count, taps, build(*this, taps, tap_count)});
    if (plans.size() > kMostPlans) plans.pop_back();
  }
  return plans.front().plan;
}

PatternView PatternView::with_arrays(const array& outer, const array& inner) const {
  if (outer.id() == pattern->outer.id() && inner.id() == pattern->inner.id()) return *this;
  return {std::make_shared<Pattern>(outer, inner, storage()), transposed};
}

}  // namespace sparse
