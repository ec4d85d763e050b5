#include "direct/circuit/refactored.h"

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/base/memory.h"
#include "direct/base/refine.h"
#include "direct/circuit/lu.h"
#include "direct/ordering/graph.h"

namespace sparse::direct {
namespace {

// A smaller batch would leave most lanes idle.
constexpr int64_t kFewestMembers = 4;

// Ten times what pivoting allows, which leaves room for members that differ from the reference.
constexpr double kLargestMultiplier = 1e4;

// Up to this growth the backward error is a few roundings, which leaves refinement nothing to do.
constexpr double kGrowthWithoutRefining = 64;

// Beyond this, hardly a member would pass its trial solve.
constexpr double kHopelessGrowth = 1e8;

// How much farther from singular a member must be than `FactorDiagnostics` asks, so that rounding
// and the choice of pivots cannot let one pass here that would be singular alone.
constexpr double kMargin = 16;

// Empty if the matrix has no pivots that are worth trying on others.
template <class T>
std::optional<Layout> layout_for(const Columns& a, const BlockOrder& order, const T* values) {
  try {
    Eliminated<T> found = eliminate_with_pivoting(a, order, values);
    if (found.growth <= kHopelessGrowth) return std::move(found.layout);
  } catch (const Failure&) {
    // It is reported when this member is factored alone.
  }
  return std::nullopt;
}

// A check costs up to a few solves, so it is made only once a lane needs it.
struct LazyCheck {
  cpu::CircuitKernels::Check* kernel;
  const cpu::CircuitGroup& group;
  cpu::PerLane found{};

  double operator[](int lane) {
    if (kernel) std::exchange(kernel, nullptr)(group, found);
    return found[lane];
  }
};

}  // namespace

// From the heap, which keeps it for the next batch: a Buffer's fresh pages would add a third to the
// time of factoring.
template <class T>
Refactored<T>::Numbers::Numbers(int64_t count) : memory_(new double[count * kNumber + kLanes]) {}

template <class T>
double* Refactored<T>::Numbers::at(int64_t index) const {
  if (!memory_) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(memory_.get());
  return &memory_[-address % sizeof(cpu::PerLane) / sizeof(double) + index * kNumber];
}

template <class T>
class Refactored<T>::Member : public Factors<T> {
 public:
  Member(const Refactored& batch, int64_t member)
      : batch_(batch), group_(member / kLanes), lane_(member % kLanes) {}

  void solve(T* x, int count, bool transposed) const override {
    std::array<T*, kLanes> vectors{};
    vectors[lane_] = x;
    batch_.solve(group_, vectors, count, transposed);
  }

  Pivots<T> pivots() const override {
    const Layout& layout = batch_.layout_;
    Pivots<T> result{std::vector<T>(layout.size()), layout.rows, layout.columns};
    double* const out = reinterpret_cast<double*>(result.values.data());
    batch_.kernels_.pivots(batch_.view(group_, nullptr, nullptr), lane_, out);
    return result;
  }

  int64_t entries() const override {
    return int64_t{batch_.layout_.terms()} + batch_.layout_.size();
  }

 private:
  const Refactored& batch_;
  int64_t group_;
  int lane_;
};

template <class T>
Refactored<T>::Refactored(const Analysis& analysis, Layout layout, int64_t groups)
    : layout_(std::move(layout)), factors_(groups * group_numbers(layout_)), groups_(groups) {
  const Columns& a = analysis.pattern();
  const int32_t* const stored = analysis.stored_places();
  const Indices places = inverse_of(layout_.rows);
  given_rows_ = given_places_ = entry_rows_ = entry_columns_ = Indices(a.entries());
  column_starts_.resize(a.size() + 1);
  for (int32_t k = 0, used = 0; k < a.size(); column_starts_[++k] = used) {
    const int32_t column = layout_.columns[k];
    for (int32_t p = a.starts[column], end = a.starts[column + 1]; p < end; ++p) {
      const int32_t given = stored ? stored[p] : p;
      given_rows_[given] = entry_rows_[used] = places[a.rows[p]];
      entry_columns_[used] = k;
      given_places_[given] = used++;
    }
  }
  pattern_ = {
      .size = a.size(),
      .entries = a.entries(),
      .terms = layout_.terms(),
      .row_order = layout_.rows.data(),
      .column_order = layout_.columns.data(),
      .term_rows = layout_.term_rows.data(),
      .term_columns = layout_.term_columns.data(),
      .columns = layout_.column_terms.data(),
      .column_starts = column_starts_.data(),
      .entry_rows = entry_rows_.data(),
      .entry_columns = entry_columns_.data(),
      .given_rows = given_rows_.data(),
      .given_places = given_places_.data(),
  };
}

template <class T>
std::unique_ptr<Refactored<T>> Refactored<T>::factor(
    const Analysis& analysis, Method method, const Reader& read, bool full_precision, int threads,
    std::vector<Factored<T>>& members) {
  const int64_t count = members.size(), groups = cpu::ceil_div(count, kLanes);
  const bool allowed =
      method == Method::automatic ||
      (method == Method::lu && analysis.choose(method) == analysis.choose(Method::own_lu));
  if (!allowed || count < kFewestMembers || analysis.size() == 0) return nullptr;
  const Backend backend = analysis.choose(Method::circuit_lu);
  const auto& circuit = static_cast<const CircuitLu&>(analysis.symbolic(backend));
  if (!circuit.suits_batch(count)) return nullptr;

  // The middle of a sweep is more like the rest than its start is.
  std::vector<T> reference;
  read.arranged(count / 2, reference);
  std::optional<Layout> layout = layout_for(analysis.pattern(), *circuit.order(), reference.data());
  if (!layout) return nullptr;
  const double bytes = 1.0 * groups * group_numbers(*layout) * kNumber * sizeof(double);
  if (!can_allocate(bytes)) {
    for (Factored<T>& member : members) member.bytes = bytes;
    throw std::bad_alloc();
  }
  std::unique_ptr<Refactored> batch(new Refactored(analysis, std::move(*layout), groups));

  struct Workspace {
    std::vector<T> values[kLanes];
    Numbers entries, scratch;
  };
  std::vector<Workspace> workspaces(threads);
  cpu::parallel_for(groups, threads, [&](int64_t index, int worker) {
    auto& [values, entries, scratch] = workspaces[worker];
    if (!entries.at()) entries = Numbers(analysis.pattern().entries());
    if (!scratch.at()) scratch = Numbers(int64_t{cpu::kCircuitScratch} * analysis.size());
    const double* matrices[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t member = index * kLanes + lane;
      if (member >= count) {
        matrices[lane] = matrices[0];
      } else if (analysis.stored_places()) {
        matrices[lane] = reinterpret_cast<const double*>(read.stored(member, values[lane]));
      } else {
        read.arranged(member, values[lane]);
        matrices[lane] = reinterpret_cast<const double*>(values[lane].data());
      }
    }
    const cpu::CircuitGroup view = batch->view(index, entries.at(), scratch.at());
    cpu::CircuitMeasures found;
    batch->kernels_.factor(view, matrices, found);
    Group& group = batch->groups_[index];
    batch->check(view, found, full_precision, group);
    if (std::ranges::count(group.refined, true) > 0) std::swap(group.entries, entries);
  });

  // Built apart, so that no member refers to a batch that an exception has destroyed.
  std::vector<Factored<T>> made(count);
  for (int64_t m = 0; m < count; ++m) {
    if (batch->holds(m)) made[m] = {Status::ok, backend, std::make_unique<Member>(*batch, m)};
  }
  members.swap(made);
  return batch;
}

// The checks that `factor_matrix` makes of an LU. Here they never find a matrix singular, but only
// leave it out. Comparisons are written so that NaN fails them.
template <class T>
void Refactored<T>::check(
    const cpu::CircuitGroup& view, const cpu::CircuitMeasures& found, bool full_precision,
    Group& group) const {
  LazyCheck error{kernels_.backward_error, view}, norm{kernels_.inverse_norm_bound, view},
      distance{kernels_.distance_to_singular, view};
  for (int lane = 0; lane < kLanes; ++lane) {
    const double growth = found.growth[lane], pivot = found.relative_pivot[lane];
    if (!(std::isfinite(growth) && found.multiplier[lane] <= kLargestMultiplier &&
          pivot > kMargin * negligible_pivot(layout_.size()))) {
      continue;
    }
    bool refine = full_precision && growth > kGrowthWithoutRefining;
    if (growth > kSafeGrowth) {
      if (!(error[lane] <= kErrorAllowed)) continue;
      refine |= error[lane] > kErrorToRefine;
    }
    if (pivot < kSmallPivot || found.absolute_pivot[lane] < kSmallPivotOfLargest) {
      // Rows add up to at most the size, so the cheap bound often shows that there is no doubt.
      constexpr double kNear = kMargin * 2 * kEpsilon;
      if (!(norm[lane] * growth * layout_.size() * kNear < 1 || distance[lane] > kNear)) continue;
    }
    group.held[lane] = true;
    group.refined[lane] = refine;
  }
}

template <class T>
void Refactored<T>::solve(
    int64_t group, std::array<T*, kLanes> x, int count, bool transposed) const {
  const Numbers scratch(int64_t{cpu::kCircuitScratch} * layout_.size());
  const cpu::CircuitGroup factors = view(group, groups_[group].entries.at(), scratch.at());
  for (int64_t i = 0; i < count; ++i) {
    double* vectors[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      vectors[lane] = x[lane] ? reinterpret_cast<double*>(x[lane] + i * layout_.size()) : nullptr;
    }
    kernels_.solve(factors, vectors, groups_[group].refined.data(), transposed);
  }
}

template class Refactored<double>;
template class Refactored<Complex>;

}  // namespace sparse::direct
