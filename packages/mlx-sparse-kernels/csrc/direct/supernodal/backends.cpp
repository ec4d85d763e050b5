// The three supernodal back ends, which share one assembly tree.
#include <mutex>
#include <utility>

#include "direct/supernodal/factors.h"

namespace sparse::direct {
namespace {

// The least ratio of a pivot to the largest entry of its column. A hundredth saves little fill, and
// often makes factors that must be thrown away.
constexpr double kThreshold = 0.1;

// If this share of the entries have a mirror image, moving large ones to the diagonal costs more
// fill than finding them by delayed pivots does.
constexpr double kNearlySymmetric = 0.9;

// The tree of the pattern itself, and that of the latest matching. A tree depends on nothing but
// its matching, so what is kept never changes a result.
class Trees {
 public:
  std::shared_ptr<const AssemblyTree> get(const Columns& a, const Indices& matched) {
    std::lock_guard lock(mutex_);
    auto& [key, tree] = kept_[!matched.empty()];
    if (!tree || key != matched || (tree->refused > 0 && can_allocate(tree->refused))) {
      tree.reset();
      key = matched;
      tree = std::make_shared<AssemblyTree>(a, matched);
    }
    return tree;
  }

 private:
  std::mutex mutex_;
  std::pair<Indices, std::shared_ptr<const AssemblyTree>> kept_[2];
};

bool is_nearly_symmetric(const Columns& a, const Rows& by_row) {
  Indices seen(a.size(), -1);
  int64_t mirrored = 0, all = 0;
  for (int32_t j = 0; j < a.size(); ++j) {
    for (int32_t p = a.starts[j]; p < a.starts[j + 1]; ++p) seen[a.rows[p]] = j;
    for (int32_t q = by_row.starts[j]; q < by_row.starts[j + 1]; ++q) {
      if (const int32_t k = by_row.columns[q]; k != j) ++all, mirrored += seen[k] == j;
    }
  }
  return mirrored >= kNearlySymmetric * all;
}

class Supernodal : public SymbolicOf<Supernodal> {
 public:
  Supernodal(const Problem& problem, Form form)
      : a_(problem.a), form_(form), strict_(problem.method == Method::strict_lu) {
    if (!problem.shared) problem.shared = std::make_shared<Trees>();
    trees_ = std::static_pointer_cast<Trees>(problem.shared);
    if (form != Form::general) return;
    by_row_ = std::make_unique<Rows>(a_);
    permute_ = !is_nearly_symmetric(a_, *by_row_);
  }

  template <class T>
  FactorsPtr<T> numeric(const T* values, PivotReuse<T>& reuse) const {
    Scaling scaling = find_scaling(a_, values, form_, strict_);
    Indices matched = std::exchange(scaling.matched, {});
    if (!permute_) {
      matched.clear();
    } else if (reuse.reference && !matched.empty()) {
      matched = reference_matching(reuse, std::move(matched));
    }
    return std::make_unique<SupernodalFactors<T>>(
        a_, by_row_.get(), values, trees_->get(a_, matched), std::move(scaling), form_,
        strict_ ? 1 : kThreshold);
  }

 private:
  // Pivoting mends a matching that is not the best, so a batch needs only one tree.
  template <class T>
  Indices reference_matching(const PivotReuse<T>& reuse, Indices own) const {
    const auto finite = [](T value) { return std::isfinite(magnitude(value)); };
    if (!std::all_of(reuse.reference, reuse.reference + a_.entries(), finite)) return own;
    try {
      Indices first = find_scaling(a_, reuse.reference, form_, strict_).matched;
      return first.empty() ? own : first;
    } catch (const Failure&) {
      return own;
    }
  }

  const Columns& a_;
  const Form form_;
  const bool strict_;
  bool permute_ = false;
  std::shared_ptr<Trees> trees_;
  std::unique_ptr<Rows> by_row_;
};

}  // namespace

SymbolicPtr analyze_supernodal_cholesky(const Problem& problem) {
  return std::make_unique<Supernodal>(problem, Form::definite);
}

SymbolicPtr analyze_supernodal_ldl(const Problem& problem) {
  const bool symmetric = problem.method == Method::symmetric_ldl;
  return std::make_unique<Supernodal>(problem, symmetric ? Form::symmetric : Form::hermitian);
}

SymbolicPtr analyze_supernodal_lu(const Problem& problem) {
  return std::make_unique<Supernodal>(problem, Form::general);
}

}  // namespace sparse::direct
