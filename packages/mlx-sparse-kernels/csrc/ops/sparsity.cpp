#include "ops/sparsity.h"

#include "backend/cpu/structure/row_reuse.h"
#include "ops/structure.h"
#include "ops/tracing.h"

namespace sparse {

cpu::Entries Layout::entries(const int32_t* outer, const int32_t* inner) const {
  return {compressed ? outer : nullptr, compressed ? nullptr : outer, inner, rows, columns, size};
}

Pattern::Pattern(array outer, array inner, bool compressed, int32_t rows, int32_t columns)
    : outer_(std::move(outer)),
      inner_(std::move(inner)),
      layout_{compressed, rows, columns, inner_.shape(0)} {}

const Arrays& Pattern::grouped(bool by_column, bool sorted) const {
  std::lock_guard lock(mutex_);
  Arrays& grouping = groupings_[by_column][sorted];
  if (grouping.empty()) {
    const Arrays built = group_entries(*this, by_column, sorted, {});
    if (!is_traced(built)) settle(built);
    grouping = built;
  }
  return grouping;
}

int32_t Pattern::longest(bool by_column) const {
  const array offsets = layout_.compressed && !by_column ? outer_ : grouped(by_column)[0];
  if (offsets.status() != array::Status::available) return layout_.size;
  std::lock_guard lock(mutex_);
  if (!longest_[by_column]) {
    const int32_t* at = offsets.data<int32_t>();
    int32_t most = 0;
    for (size_t i = 1; i < offsets.size(); ++i) most = std::max(most, at[i] - at[i - 1]);
    longest_[by_column] = most;
  }
  return *longest_[by_column];
}

std::shared_ptr<const cpu::Kin> Pattern::kinship(bool by_column) const {
  // Shorter rows, as in a plan that moves values, have nothing to share.
  if (layout_.size < 2 * int64_t{by_column ? layout_.columns : layout_.rows}) return nullptr;
  const Arrays rows =
      layout_.compressed && !by_column ? Arrays{outer_, inner_} : grouped(by_column);
  for (const array& part : rows) {
    if (part.status() != array::Status::available) return nullptr;
  }
  std::lock_guard lock(mutex_);
  if (!kinship_[by_column]) {
    const int32_t count = rows[0].size() - 1;
    const auto kin = std::make_shared<std::vector<cpu::Kin>>(count);
    const bool useful = cpu::find_kinship(
        {data_of<const int32_t>(rows[0]), data_of<const int32_t>(rows[1]), nullptr, count},
        kin->data());
    kinship_[by_column] = useful ? std::shared_ptr<const cpu::Kin>(kin, kin->data()) : nullptr;
  }
  return *kinship_[by_column];
}

Arrays Sparsity::arrays() const {
  Arrays arrays{pattern->outer(), pattern->inner()};
  if (taps) arrays.push_back(*taps);
  for (const Sparsity& factor : factors)
    std::ranges::copy(factor.arrays(), std::back_inserter(arrays));
  return arrays;
}

Arrays Sparsity::by_row() const {
  return stored_by_row() ? Arrays{pattern->outer(), pattern->inner()}
                         : pattern->grouped(transposed, sorted);
}

bool Sparsity::same_form(const Sparsity& other) const {
  return layout() == other.layout() && transposed == other.transposed &&
         tap_count == other.tap_count && sorted == other.sorted &&
         std::ranges::equal(factors, other.factors, &Sparsity::same_form);
}

Sparsity Sparsity::rebound(const Arrays& inputs) const {
  Sparsity result = *this;
  if (inputs[0].id() != pattern->outer().id() || inputs[1].id() != pattern->inner().id()) {
    result.pattern = std::make_shared<Pattern>(
        inputs[0], inputs[1], layout().compressed, layout().rows, layout().columns);
  }
  if (taps) result.taps = inputs[2];
  for (auto next = inputs.begin() + 2; Sparsity& factor : result.factors) {
    factor = factor.rebound({next, next + 2});
    next += 2;
  }
  return result;
}

}  // namespace sparse
