// Lets a fused operation take its rules from an equal function of differentiable operations.
#pragma once

#include "core/primitive.h"
#include "mlx/transforms.h"

namespace sparse {

// A function of all of a call's operands, as a function of the chosen ones.
struct Restricted {
  template <class Chosen>
  Restricted(const Call& call, const Chosen& chosen, std::function<Arrays(const Operands&)> f)
      : operands(call.operands), function(std::move(f)) {
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      if (chosen[slot]) slots.push_back(slot);
    }
  }

  Arrays pick(const Operands& all) const {
    Arrays picked;
    for (size_t slot : slots) picked.push_back(*all[slot]);
    return picked;
  }
  Operands place(const Arrays& picked, Operands all) const {
    for (size_t i = 0; i < slots.size(); ++i) all[slots[i]] = picked[i];
    return all;
  }
  Arrays operator()(const Arrays& picked) const { return function(place(picked, operands)); }

  Arrays jvp(const Operands& d) const { return mx::jvp(*this, pick(operands), pick(d)).second; }
  Operands vjp(const Arrays& cotangents) const {
    return place(mx::vjp(*this, pick(operands), cotangents).second, Operands(operands.size()));
  }

  Operands operands;
  std::function<Arrays(const Operands&)> function;
  std::vector<size_t> slots;
};

}  // namespace sparse
