// Checked structure, as the operations take it.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "core/errors.h"

namespace sparse {

// What gives a pair of index arrays their meaning.
struct Storage {
  bool compressed;  // the first array holds row offsets; otherwise it holds each entry's row
  int32_t rows;
  int32_t columns;
  int32_t size;

  bool operator==(const Storage&) const = default;
};

struct PatternView;

// Derives indices from a pattern that has a tap for each entry.
using BuildPlan = array (*)(const PatternView&, const array& taps, int32_t tap_count);

// Stored positions, in int32 arrays that are contiguous and known to be in range.
class Pattern {
 public:
  Pattern(array outer, array inner, Storage storage)
      : outer(std::move(outer)), inner(std::move(inner)), storage(storage) {}

  const array outer, inner;
  const Storage storage;

 private:
  friend struct PatternView;
  struct KeptPlan {
    BuildPlan build;
    bool transposed;
    int32_t tap_count;
    array taps, plan;
  };

  mutable std::mutex mutex_;
  mutable Arrays groupings_[2][2];
  mutable std::map<std::pair<void*, bool>, std::shared_ptr<const void>> summaries_;
  mutable std::list<KeptPlan> plans_;  // the most recently used first
};

// A pattern or its transpose.
struct PatternView {
  std::shared_ptr<const Pattern> pattern;
  bool transposed = false;

  const Storage& storage() const { return pattern->storage; }
  int32_t rows() const { return transposed ? storage().columns : storage().rows; }
  int32_t columns() const { return transposed ? storage().rows : storage().columns; }
  int32_t size() const { return storage().size; }
  bool stored_by_row() const { return storage().compressed && !transposed; }
  PatternView transpose() const { return {pattern, !transposed}; }

  // Offsets, indices and order of the entries grouped by row. Built on first use, and evaluated
  // then if it can be: a compiled function would rebuild a lazy one on every call.
  const Arrays& grouped_by_row(bool sorted) const;

  // The result of `build`, which is kept. It is not called, and there is none, unless the indices
  // and taps can be read.
  std::optional<array> plan(BuildPlan build, const array& taps, int32_t tap_count) const;

  // What a back end has learned from the offsets and indices of the rows. `summarize` runs once for
  // each pattern. The result is null while the indices are traced.
  template <class T>
  std::shared_ptr<const T> summary(
      std::shared_ptr<const T> (*summarize)(const array& indptr, const array& indices)) const {
    const array& indptr = stored_by_row() ? pattern->outer : grouped_by_row(false)[0];
    const array& indices = stored_by_row() ? pattern->inner : grouped_by_row(false)[1];
    for (const array* part : {&indptr, &indices}) {
      if (part->status() != array::Status::available) return nullptr;
    }
    std::lock_guard lock(pattern->mutex_);
    auto& summaries = pattern->summaries_;
    const std::pair key{reinterpret_cast<void*>(summarize), transposed};
    if (!summaries.contains(key)) summaries.emplace(key, summarize(indptr, indices));
    return std::static_pointer_cast<const T>(summaries[key]);
  }

  // The same view of other arrays, with which a transform may have replaced traced ones. What was
  // derived from those must not be used again.
  PatternView with_arrays(const array& outer, const array& inner) const;
};

}  // namespace sparse
