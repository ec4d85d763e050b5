#include "ops/multigrid.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/coarsening.h"
#include "backend/cpu/structure/product_plan.h"
#include "bindings/registry.h"
#include "core/memory.h"
#include "core/tracing.h"
#include "ops/masked_spgemm.h"
#include "ops/relax.h"

namespace sparse {
namespace coarsening {

// The sizes of these results depend on values, so they are built at once, on the caller's thread.

array new_indices(int64_t size) {
  array result({axis_length("multigrid", "the indices", size)}, mx::int32, nullptr, {});
  allocate_output(result);
  result.set_status(array::Status::available);
  return result;
}

cpu::Compressed rows_of(const array& indptr, const array& indices) {
  const int32_t rows = indptr.size() - 1, size = indices.size();
  return {data_of<int32_t>(indptr), data_of<int32_t>(indices), nullptr, rows, rows, size};
}

// A square pattern that is being built.
struct Graph {
  explicit Graph(int32_t rows) : indptr(new_indices(rows + int64_t{1})), indices(new_indices(0)) {}

  cpu::NewRows writer() {
    return {data_of<int32_t>(indptr), [this](int64_t size) {
              return data_of<int32_t>(indices = new_indices(size));
            }};
  }
  cpu::Compressed rows() const { return rows_of(indptr, indices); }

  array indptr, indices;
};

int32_t choose_coarse(const Graph& strong, int32_t* labels) {
  const cpu::Compressed rows = strong.rows();
  if (cpu::is_stencil(rows)) return cpu::split_in_order(rows, labels);
  const Storage storage{true, rows.rows, rows.rows, rows.size};
  const PatternView transposed{
      std::make_shared<Pattern>(strong.indptr, strong.indices, storage), true};
  const Arrays influences = transposed.grouped_by_row(false);
  settle(influences);
  return cpu::split_points(rows, rows_of(influences[0], influences[1]), labels);
}

// The offsets of each point's sources, and the sources as points and as coarse points.
template <class T>
std::pair<Arrays, int32_t> split(const cpu::Compressed& a, const T* values, int32_t most) {
  Graph strong(a.rows), sources(a.rows);
  cpu::strong_dependencies(a, values, strong.writer());
  std::vector<int32_t> labels(a.rows);
  const int32_t count = choose_coarse(strong, labels.data());
  cpu::interpolation_candidates(strong.rows(), labels.data(), 3 * int64_t{most}, sources.writer());
  if (Graph kept(a.rows);
      cpu::keep_largest_weights(a, values, sources.rows(), most, kept.writer())) {
    sources = kept;
  }
  const cpu::Compressed found = sources.rows();
  const array columns = new_indices(found.size);
  cpu::parallel_ranges(found.size, 1, [&, out = data_of<int32_t>(columns)](int64_t p, int64_t end) {
    for (; p < end; ++p) out[p] = labels[found.indices[p]];
  });
  return {{sources.indptr, sources.indices, columns}, count};
}

// Each node's aggregate, and their number.
template <class T>
std::pair<array, int32_t> aggregate(const cpu::Compressed& a, const T* values, int32_t block_size) {
  Graph couplings(a.rows / block_size);
  cpu::strong_couplings(a, values, block_size, couplings.writer());
  const array labels = new_indices(a.rows / block_size);
  return {labels, cpu::aggregate_nodes(couplings.rows(), data_of<int32_t>(labels))};
}

// Gives body(rows, values), for CSR in float32 or float64.
template <class Body>
auto with_matrix(const PatternView& a, const array& values, Body body) {
  const array held = mx::contiguous(values, false, mx::Device::cpu);
  settle({held});
  const cpu::Compressed rows = rows_of(a.pattern->outer, a.pattern->inner);
  return held.dtype() == mx::float64 ? body(rows, data_of<const double>(held))
                                     : body(rows, data_of<const float>(held));
}

void bind(nb::module_& m) {
  const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
  m.def(
      "split_points",
      [](const PatternView& a, const array& values, int32_t most) {
        return with_matrix(a, values, [&](auto rows, auto* at) { return split(rows, at, most); });
      },
      without_gil);
  m.def(
      "aggregate_nodes",
      [](const PatternView& a, const array& values, int32_t block_size) {
        return with_matrix(
            a, values, [&](auto rows, auto* at) { return aggregate(rows, at, block_size); });
      },
      without_gil);
  m.def("row_norms", [](const PatternView& a, const array& values, bool balanced) {
    return apply(RowNorms{{}, balanced}, {a}, {values}, {});
  });
  m.def(
      "interpolation_weights",
      [](const PatternView& a, const array& values, const PatternView& sources) {
        return apply(InterpolationWeights{}, {a, sources}, {values}, {})[0];
      });
  m.def(
      "repeated_product",
      [](const PatternView& product, const PatternView& left, const PatternView& right) {
        const MaskedSpgemm op{Pivot::inner, std::make_shared<cpu::ProductPlan>()};
        return nb::cpp_function([=](const array& a, const array& b) {
          return apply(op, {product, left, right}, {a, b}, {})[0];
        });
      });
  using Optional = std::optional<array>;
  m.def(
      "relax", [](const PatternView& a, const array& values, const array& x, const Optional& b,
                  const Optional& scale, const Optional& base, double weight, Where stream) {
        return apply(Relax{weight}, {a}, {x, values, b, scale, base}, stream)[0];
      });
}

const Bindings bindings(bind);

}  // namespace coarsening
}  // namespace sparse
