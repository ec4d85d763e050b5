// Multifrontal factors. Each front gathers its entries of A and its children's updates in a fixed
// order, so the bits do not depend on which thread does what.
#pragma once

#include "direct/ordering/graph.h"
#include "direct/supernodal/scaling.h"
#include "direct/supernodal/tree.h"

namespace sparse::direct {

template <class T>
class SupernodalFactors : public Factors<T> {
 public:
  // `by_row` is needed for the general form only. `threshold` is as for `eliminate`.
  SupernodalFactors(
      const Columns&, const Rows* by_row, const T* values, std::shared_ptr<const AssemblyTree>,
      Scaling, Form, double threshold);

  void solve(T* x, int count, bool transposed) const override;
  Pivots<T> pivots() const override;
  int64_t entries() const override { return entries_; }
  bool invert(T* out) const override;

 private:
  class Factoring;
  template <int kCount>
  class Solving;
  class Inverting;

  const Columns& a_;
  const std::shared_ptr<const AssemblyTree> tree_;
  const Scaling scaling_;
  const Form form_;

  // A front starts with the unknowns that its children delayed, and then has those of its node.
  std::vector<Front<T>> fronts_;
  Buffer<T> predicted_;
  std::vector<Buffer<T>> overflow_;  // for fronts that outgrew the prediction
  int64_t entries_ = 0;

  // How solves are divided. It changes no result, so a later number of threads need not match.
  int threads_ = 1;
  Stages stages_;
};

// Calls body(node, worker) for every node: after its children if `upward`, and else before them.
// With `share_top`, nodes above the first stage are taken one by one, with a worker of -1.
void traverse(
    const Stages&, int threads, bool upward, bool share_top,
    const std::function<void(Run, int)>& body);

}  // namespace sparse::direct
