// The private extension module. The Python package checks structure before it reaches PatternView
// or a builder; operands are checked here. Arguments are positional, and _ext.pyi names them.
#include <nanobind/stl/map.h>

#include "backend/cpu/runtime/kernels.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/metal/relation_tiling.h"
#include "backend/metal/self_check.h"
#include "backend/simulator/dispatch.h"
#include "bindings/registry.h"
#include "core/group_entries.h"
#include "core/tracing.h"
#include "mlx/compile.h"
#include "ops/batch_norm.h"
#include "ops/broadcast_batch.h"
#include "ops/channels.h"
#include "ops/coordinate_builders.h"
#include "ops/join_channels.h"
#include "ops/krylov_vectors.h"
#include "ops/masked_spgemm.h"
#include "ops/pattern_builders.h"
#include "ops/relation_matmul.h"
#include "ops/sddmm.h"
#include "ops/segment_argmax.h"
#include "ops/spmm.h"

using namespace sparse;

namespace {

void bind_arrays(nb::module_& m) {
  m.def("array_id", [](const array& a) { return a.id(); });
  m.def("alias", [](const array& a) { return array(a); });
  m.def("in_transform", &in_transform);
  m.def("is_traced", &is_traced);
  m.def("evaluate", &evaluate_keeping_graph, nb::call_guard<nb::gil_scoped_release>());
  m.def("settle", &settle, nb::call_guard<nb::gil_scoped_release>());
}

void bind_patterns(nb::module_& m) {
  // Holds its Pattern by a plain shared_ptr: one made by nanobind would take the GIL when freed.
  nb::class_<PatternView>(m, "PatternView")
      .def(
          "__init__",
          [](PatternView* self, array outer, array inner, bool compressed, int rows, int columns) {
            const Storage storage{compressed, rows, columns, inner.shape(0)};
            new (self) PatternView{std::make_shared<Pattern>(outer, inner, storage)};
          })
      .def("transpose", &PatternView::transpose)
      .def(
          "with_taps",
          [](const PatternView& a, array taps, int count) { return RelationView{a, taps, count}; })
      .def("expand_rows", [](PatternView a) { return apply(ExpandRows{}, {a}, {}, {})[0]; })
      .def("sorted_by_row", [](PatternView a, Where s) { return group_entries(a, true, s); });
  nb::class_<RelationView>(m, "RelationView").def("transpose", &RelationView::transpose);

  m.def("check_indices", [](const array& indices, int low, int high, Where s) {
    return check_indices({low, high, false}, indices, s);
  });
  m.def("check_indptr", [](const array& indptr, int entries, Where s) {
    return check_indices({0, entries, true}, indptr, s);
  });
  m.def("count_product", [](PatternView left, PatternView right, Where s) {
    return apply(CountProduct{}, {left, right}, {}, s)[0];
  });
  m.def("list_product", [](PatternView left, PatternView right, array indptr, int size, Where s) {
    return apply(ListProduct{size}, {left, right}, {indptr}, s)[0];
  });
}

void bind_coordinates(nb::module_& m) {
  m.attr("MAX_COORDINATES") = kMaxCoordinates;
  m.def("hash_coordinates", [](array coords, array active, AxisSteps stride, Where s) {
    return apply(HashCoordinates{stride}, {}, {coords, active}, s);
  });
  m.def(
      "find_neighbors", [](array table, array hashed, array outputs, array active, AxisSteps stride,
                           array offsets, Where s) {
        return apply(FindNeighbors{stride}, {}, {table, hashed, outputs, active, offsets}, s)[0];
      });
  m.def("count_neighbors", [](array neighbors, Where s) {
    return apply(CountNeighbors{}, {}, {neighbors}, s)[0];
  });
  m.def("list_neighbors", [](array neighbors, array indptr, int capacity, Where s) {
    return apply(ListNeighbors{capacity}, {}, {neighbors, indptr}, s);
  });
}

void bind_operations(nb::module_& m) {
  m.def("spmm", &spmm);
  m.def("masked_spgemm", &masked_spgemm);
  m.def("sddmm", &sddmm);
  m.def("segment_argmax", &segment_argmax);
  m.def("broadcast_batch", &broadcast_batch);
  m.def("relation_matmul", &relation_matmul);
  m.def("relation_outer", &relation_outer);
  m.def("channel_affine", &channel_affine);
  m.def("join_channels", &join_channels);
  m.def("channel_sums", &channel_sums);
  m.def("batch_norm", &batch_norm);
  m.def("batch_norm_vectors", [](const Operands& in, Where s) {
    return std::vector{
        apply(BatchNormStatistics{}, {}, in, s), apply(BatchNormFactors{}, {}, in, s),
        apply(BatchNormSlopes{}, {}, in, s)};
  });
  m.def("column_inner", &column_inner);
  m.def("column_combine", &column_combine);
}

void bind_runtime(nb::module_& m) {
  m.attr("MAX_THREADS") = cpu::kMaxThreads;
  m.def("thread_count", &cpu::thread_count);
  m.def("set_thread_count", &cpu::set_thread_count);
  m.def("instruction_sets", &cpu::instruction_sets);
  m.def("instruction_set", &cpu::instruction_set);
  m.def("set_instruction_set", &cpu::set_instruction_set);
}

void bind_gpu(nb::module_& m) {
  // The caller keeps the function alive, as a reference held here would outlive the interpreter.
  static nb::handle verify;
  m.def("set_verifier", [](nb::handle function) {
    verify = function;
    metal::verifier = [](const std::string& operation, mx::Dtype dtype) {
      const nb::gil_scoped_acquire gil;
      return nb::cast<bool>(verify(operation, dtype));
    };
  });
  // For counting the work of a launch: its sizes by name, and the plan that it reads.
  m.def("describe_relation_matmul", &metal::describe_relation_matmul);
  m.def("describe_relation_outer", &metal::describe_relation_outer);
  m.def("passes_check", &metal::passes_check);
  m.def("disable_fusion", [] { mx::set_compile_mode(mx::CompileMode::no_fuse); });
  m.def("prefer_gpu", &metal::prefer_gpu);
  m.def("set_simulator", [](uintptr_t address) {
    metal::simulator = reinterpret_cast<const metal::Simulator*>(address);
  });
  m.def("has_gpu", [] { return metal::simulator != nullptr || mx::metal::is_available(); });
}

}  // namespace

NB_MODULE(_ext, m) {
  nb::register_exception_translator([](const std::exception_ptr& error, void*) {
    try {
      std::rethrow_exception(error);
    } catch (const TypeError& type_error) {
      PyErr_SetString(PyExc_TypeError, type_error.what());
    }
  });
  bind_arrays(m);
  bind_patterns(m);
  bind_coordinates(m);
  bind_operations(m);
  bind_runtime(m);
  bind_gpu(m);
  for (const auto bind : Bindings::all()) bind(m);
}
