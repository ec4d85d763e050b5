// The private extension module. The Python package checks structure before it reaches Sparsity or a
// builder; operands are checked here.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "backend/cpu/runtime/kernels.h"
#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/coordinates.h"
#include "backend/metal/placement.h"
#include "mlx/backend/metal/metal.h"
#include "mlx/compile.h"
#include "ops/channels.h"
#include "ops/operations.h"
#include "ops/structure.h"
#include "ops/tracing.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace sparse;

namespace sparse {
void bind_solvers(nb::module_&);
}

namespace {

void bind_arrays(nb::module_& m) {
  m.def("array_id", [](const array& a) { return a.id(); });
  m.def("alias", [](const array& a) { return array(a); });
  m.def("in_transform", &in_transform);
  m.def("is_traced", &is_traced);
  m.def("evaluate", &evaluate_keeping_graph, nb::call_guard<nb::gil_scoped_release>());
  m.def("settle", &settle, nb::call_guard<nb::gil_scoped_release>());
}

void bind_structure(nb::module_& m) {
  const auto stream = "stream"_a = nb::none();
  // Holds its Pattern by a plain shared_ptr: one made by nanobind would take the GIL when freed.
  nb::class_<Sparsity>(m, "Sparsity")
      .def(
          "__init__",
          [](Sparsity* self, array outer, array inner, bool compressed, int rows, int columns) {
            new (self) Sparsity{std::make_shared<Pattern>(outer, inner, compressed, rows, columns)};
          })
      .def("transpose", &Sparsity::transpose)
      .def(
          "with_taps",
          [](const Sparsity& self, array taps, int count) {
            return Sparsity{self.pattern, self.transposed, taps, count};
          })
      .def("expand_rows", [](const Sparsity& self) { return expand_rows(*self.pattern, {}); })
      .def(
          "merge_repeats",
          [](const Sparsity& self, mx::StreamOrDevice s) {
            return merge_repeats(*self.pattern, s);
          },
          stream)
      .def("ordering", [](const Sparsity& self) { return ordering(*self.pattern, {}); })
      .def(
          "sorted_by_row",
          [](const Sparsity& self, mx::StreamOrDevice s) {
            return group_entries(*self.pattern, self.transposed, true, s);
          },
          stream);

  m.def("check_indices", &check_indices, "indices"_a, "low"_a, "high"_a, stream);
  m.def("check_indptr", &check_indptr, "indptr"_a, "entries"_a, stream);
  m.def("count_product", &count_product, "left"_a, "right"_a, stream);
  m.def("list_product", &list_product, "left"_a, "right"_a, "indptr"_a, "size"_a, stream);
  m.attr("MAX_COORDINATES") = cpu::kMaxCoordinates;
  m.def("hash_coordinates", &hash_coordinates, "coords"_a, "active"_a, "stride"_a, stream);
  m.def(
      "find_neighbors", &find_neighbors, "table"_a, "hashed"_a, "outputs"_a, "active"_a, "stride"_a,
      "offsets"_a, stream);
  m.def("count_neighbors", &count_neighbors, "neighbors"_a, stream);
  m.def("list_neighbors", &list_neighbors, "neighbors"_a, "indptr"_a, "capacity"_a, stream);
}

void bind_operations(nb::module_& m) {
  const auto stream = "stream"_a = nb::none();
  m.def("spmm", &spmm, "sparsity"_a, "values"_a.none(), "x"_a, stream);
  m.def("masked_spgemm", &masked_spgemm, "mask"_a, "left"_a, "a"_a, "right"_a, "b"_a, stream);
  m.def("sddmm", &sddmm, "sparsity"_a, "a"_a, "b"_a, stream);
  m.def(
      "segment_argmax", &segment_argmax, "sparsity"_a, "values"_a.none(), "x"_a, "give_columns"_a,
      stream);
  m.def(
      "relation_matmul", &relation_matmul, "sparsity"_a, "x"_a, "weights"_a, "bias"_a.none(),
      "groups"_a, stream);
  m.def("relation_outer", &relation_outer, "sparsity"_a, "a"_a, "b"_a, "groups"_a, stream);
  m.def("channel_affine", &channel_affine, "slots"_a, "rectify"_a, stream);
  m.def("join_channels", &join_channels, "parts"_a, stream);
  m.def("channel_sums", &channel_sums, "slots"_a, stream);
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
  // Called while a graph is built, and so never from a stream's thread.
  metal::set_verifier([](const std::string& operation, mx::Dtype dtype) {
    const nb::gil_scoped_acquire gil;
    return nb::cast<bool>(
        nb::module_::import_("mlx_sparse_kernels._gpu").attr("verify")(operation, dtype));
  });
  m.def("passes_check", &metal::passes_check);
  m.def("disable_fusion", [] { mx::set_compile_mode(mx::CompileMode::no_fuse); });
  m.def("prefer_gpu", &metal::prefer_gpu);
  m.def("set_simulator", [](uintptr_t address) {
    metal::set_simulator(reinterpret_cast<const metal::Simulator*>(address));
  });
  m.def("has_gpu", [] { return metal::simulator() != nullptr || mx::metal::is_available(); });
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
  bind_structure(m);
  bind_operations(m);
  bind_solvers(m);
  bind_runtime(m);
  bind_gpu(m);
}
