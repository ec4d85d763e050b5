// LU for matrices whose factors stay very sparse, as those of circuits do.
#pragma once

#include <mutex>
#include <optional>

#include "direct/circuit/block_order.h"

namespace sparse::direct {

class CircuitLu : public SymbolicOf<CircuitLu> {
 public:
  explicit CircuitLu(const Columns& a) : a_(a) {}

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>&) const;
  bool suits_pattern() const override;
  // Whether a batch of this size is best factored as a `Refactored`.
  bool suits_batch(int64_t count) const;

  // Computed on first use. Null if the pattern makes every matrix singular.
  const BlockOrder* order() const;

 private:
  const Columns& a_;
  mutable std::mutex mutex_;
  mutable bool ordered_ = false;
  mutable std::optional<BlockOrder> order_;
};

}  // namespace sparse::direct
