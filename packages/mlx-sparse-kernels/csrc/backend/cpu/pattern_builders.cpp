#include "ops/pattern_builders.h"
#include "backend/cpu/launch.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/patterns.h"
#include "backend/cpu/structure/product_pattern.h"
#include "core/group_entries.h"

namespace sparse::cpu {
namespace {

const KernelFor<CheckIndices> check_indices_kernel([](const CheckIndices& op, Launch& in) {
  const auto plan = [&](const auto* from) -> Task {
    return [=, size = in.call[0].size(), copy = in.output(0), fault = in.output(1)] {
      *fault = op.offsets ? check_indptr(from, size, op.high, copy)
                          : check_indices(from, size, op.low, op.high, copy);
    };
  };
  return in.call[0].dtype() == mx::int32 ? plan(in.indices(0)) : plan(in.indices<int64_t>(0));
});

const KernelFor<ExpandRows> expand_rows_kernel([](const ExpandRows&, Launch& in) -> Task {
  return [entries = in.entries(), out = in.output()] { expand_rows(entries, out); };
});

const KernelFor<GroupEntries> group_entries_kernel([](const GroupEntries& op, Launch& in) -> Task {
  const PatternView& view = in.call.patterns[0];
  const Entries entries = in.entries();
  const Grouping out{in.output(0), in.output(1), in.output(2)};
  const bool by_column = view.transposed;
  if (!op.sort) return [=] { group_entries(entries, by_column, out); };
  const int threads = thread_count();
  char* const scratch =
      in.take(sorting_scratch_bytes(view.rows(), view.columns(), view.size(), threads));
  return [=] { sort_entries(entries, by_column, threads, scratch, out); };
});

// Calls kernel(left, right, threads, scratch, out).
template <class Kernel>
Task plan_product(Launch& in, Kernel kernel) {
  const Compressed left = in.rows_with_reuse(0), right = in.rows_with_reuse(1);
  const int threads = thread_count();
  char* const scratch =
      in.take(product_scratch_bytes(right.rows, right.columns, right.size, threads));
  return [=, out = in.output()] { kernel(left, right, threads, scratch, out); };
}

const KernelFor<CountProduct> count_product_kernel(
    [](const CountProduct&, Launch& in) { return plan_product(in, count_product); },
    always<Layout::by_row>);

const KernelFor<ListProduct> list_product_kernel(
    [](const ListProduct&, Launch& in) {
      return plan_product(in, std::bind_front(list_product, in.indices(0)));
    },
    always<Layout::by_row>);

}  // namespace
}  // namespace sparse::cpu
