#include "ops/solvers.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace nb::literals;

namespace sparse {

void bind_solvers(nb::module_& m) {
  const auto stream = "stream"_a = nb::none();
  nb::class_<solvers::SuiteSparse>(m, "SuiteSparse")
      .def(nb::init<>())
      .def(
          "load", [](solvers::SuiteSparse& self, const std::string& name, const std::string& path,
                     bool private_blas) {
            const solvers::Library library(path);
            if (name == "klu") self.klu = solvers::bind_klu(library);
            if (name == "cholmod") self.cholmod = solvers::bind_cholmod(library);
            if (name == "umfpack") self.umfpack = solvers::bind_umfpack(library);
            if (private_blas) library.use_one_blas_thread();
          });

  nb::class_<System>(m, "System")
      .def(
          nb::init<const Sparsity&, int32_t, const solvers::SuiteSparse&>(),
          nb::call_guard<nb::gil_scoped_release>())
      .def("counts", [](const System& self) {
        const solvers::Analysis& a = *self.analysis;
        return std::array<int64_t, 3>{a.analyses, a.factorizations, a.pivot_reuses};
      });

  m.def(
      "factor",
      [](const System& system, int method, const array& values, mx::StreamOrDevice s) {
        return factor(system, static_cast<solvers::Method>(method), values, s);
      },
      "system"_a, "method"_a, "values"_a, stream);
  m.def(
      "solve", &solve, "sparsity"_a, "owner"_a, "members"_a, "values"_a, "b"_a, "transposed"_a,
      stream);
  m.def(
      "determinant", &determinant, "sparsity"_a, "owner"_a, "members"_a, "values"_a, "give_sign"_a,
      stream);
  m.def("incomplete_lu", &incomplete_lu, "sparsity"_a, "values"_a, stream);
  m.def("column_inner", &column_inner, "a"_a, "b"_a, stream);
  m.def("column_combine", &column_combine, "alpha"_a, "x"_a, "beta"_a, "y"_a, stream);
}

}  // namespace sparse
