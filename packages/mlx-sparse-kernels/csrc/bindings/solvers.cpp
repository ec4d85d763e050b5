#include "bindings/registry.h"
#include "core/group_entries.h"
#include "core/memory.h"
#include "core/tracing.h"
#include "direct/batch.h"
#include "direct/dense/product.h"
#include "direct/ordering/fill_reducing.h"
#include "ops/factor.h"
#include "ops/incomplete_lu.h"

using namespace nb::literals;

namespace sparse {

// A square pattern that can be read, with what the direct solvers know about it.
struct System {
  System(const PatternView& a, int32_t top_rows, const direct::Backends& backends) : pattern(a) {
    const Arrays sorted = group_entries(a.transpose(), true, mx::Device::cpu);
    settle(sorted);
    const auto part = [&](int i) { return data_of<const int32_t>(sorted[i]); };
    analysis = std::make_shared<direct::Analysis>(
        cpu::Compressed{part(0), part(1), part(2), a.columns(), a.rows(), a.size()}, top_rows,
        backends);
  }

  Arrays factor(
      direct::Method method, const array& values, bool paired, mx::StreamOrDevice stream) const {
    return apply(
        Factor{analysis, method, direct::kReportFields, paired}, {pattern}, {values}, stream);
  }

  PatternView pattern;
  std::shared_ptr<const direct::Analysis> analysis;
};

void bind_solvers(nb::module_& m) {
  const auto stream = "stream"_a = nb::none();
  using direct::Backend, direct::Backends, direct::Method, direct::Status;
  nb::enum_<Method>(m, "Method")
      .value("auto", Method::automatic)
      .value("klu", Method::klu)
      .value("lu", Method::lu)
      .value("cholesky", Method::cholesky)
      .value("ldl", Method::ldl)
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

  m.def("load_metis", [](const std::string& path) { direct::bind_metis(direct::Library(path)); });
  m.def("load_blas", [](const std::string& path) { direct::bind_blas(path); });

  nb::class_<System>(m, "System")
      .def(
          nb::init<const PatternView&, int32_t, const Backends&>(),
          nb::call_guard<nb::gil_scoped_release>())
      .def("counts", [](const System& self) {
        const direct::Analysis& a = *self.analysis;
        return std::array<int64_t, 3>{a.analyses, a.factorizations, a.pivot_reuses};
      });

  m.def("factor", &System::factor, "system"_a, "method"_a, "values"_a, "paired"_a, stream);
  m.def(
      "solve", &solve, "pattern"_a, "owner"_a, "members"_a, "values"_a, "b"_a, "transposed"_a,
      stream);
  m.def(
      "determinant", &determinant, "pattern"_a, "owner"_a, "members"_a, "values"_a, "give_sign"_a,
      stream);
  m.def(
      "rounding_error",
      [](const PatternView& a, array owner, array members, array values, array x, bool transposed,
         std::array<int32_t, 2> wanted, mx::StreamOrDevice s) {
        return apply(RoundingError{{}, transposed, wanted}, {a}, {owner, members, values, x}, s)[0];
      },
      "pattern"_a, "owner"_a, "members"_a, "values"_a, "x"_a, "transposed"_a, "wanted"_a, stream);
  m.def("incomplete_lu", &incomplete_lu, "pattern"_a, "values"_a, stream);
}

const Bindings solver_bindings(bind_solvers);

}  // namespace sparse
