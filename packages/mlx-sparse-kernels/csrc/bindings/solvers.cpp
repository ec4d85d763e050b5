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
  using direct::Backend, direct::Backends, direct::Method, direct::Status;
  nb::enum_<Method>(m, "Method")
      .value("auto", Method::automatic)
      .value("klu", Method::klu)
      .value("lu", Method::lu)
      .value("cholesky", Method::cholesky)
      .value("qr", Method::qr)
      .value("lower", Method::lower)
      .value("upper", Method::upper);
  nb::enum_<Status>(m, "Status")
      .value("singular", Status::singular)
      .value("not_finite", Status::not_finite)
      .value("not_positive", Status::not_positive)
      .value("not_hermitian", Status::not_hermitian)
      .value("out_of_memory", Status::out_of_memory)
      .value("complex_diagonal", Status::complex_diagonal)
      .value("unstable", Status::unstable);
  nb::enum_<Backend> backend(m, "Backend");
  for (int row = 0; const auto& entry : Backends().rows) backend.value(entry.name, Backend(row++));

  nb::class_<Backends>(m, "Backends")
      .def(nb::init<>())
      .def("load", [](Backends& self, Backend which, const std::string& path, bool private_blas) {
        const direct::Library library(path);
        direct::BackendRow& row = self.rows.at(static_cast<int>(which));
        row.analyze = row.bind(library);
        if (private_blas) library.use_one_blas_thread();
      });

  nb::class_<System>(m, "System")
      .def(
          nb::init<const Sparsity&, int32_t, const Backends&>(),
          nb::call_guard<nb::gil_scoped_release>())
      .def("counts", [](const System& self) {
        const direct::Analysis& a = *self.analysis;
        return std::array<int64_t, 3>{a.analyses, a.factorizations, a.pivot_reuses};
      });

  m.def("factor", &factor, "system"_a, "method"_a, "values"_a, stream);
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
