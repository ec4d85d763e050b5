// These take NumPy's arrays, whose shapes host.py has checked.
#include <nanobind/ndarray.h>

#include "backend/cpu/numeric/host_matrix.h"
#include "backend/cpu/numeric/subspaces.h"
#include "bindings/registry.h"

namespace sparse {
namespace {

template <class T, int Rank = 1>
using HostArray = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

cpu::Basis basis_of(const HostArray<double, 2>& rows) {
  return {rows.data(), static_cast<int>(rows.shape(0)), static_cast<int64_t>(rows.shape(1))};
}

struct OwnedMatrix {
  OwnedMatrix(
      HostArray<const int32_t> indptr, HostArray<const int32_t> indices,
      HostArray<const double> values, int32_t columns)
      : indptr(indptr),
        indices(indices),
        values(values),
        matrix(
            {indptr.data(), indices.data(), nullptr, static_cast<int32_t>(indptr.size() - 1),
             columns, static_cast<int32_t>(indices.size()), nullptr},
            values.data()) {}

  HostArray<const int32_t> indptr, indices;
  HostArray<const double> values;
  cpu::HostMatrix matrix;
};

const Bindings host_bindings([](nb::module_& m) {
  nb::class_<OwnedMatrix>(m, "HostMatrix")
      .def(
          nb::init<
              HostArray<const int32_t>, HostArray<const int32_t>, HostArray<const double>,
              int32_t>())
      .def(
          "multiply",
          [](const OwnedMatrix& a, HostArray<const double> x, HostArray<double> out) {
            nb::gil_scoped_release release;
            a.matrix.multiply(x.data(), out.data());
          })
      .def(
          "scatter",
          [](const OwnedMatrix& a, HostArray<const double> x, bool gram, HostArray<double> out) {
            nb::gil_scoped_release release;
            a.matrix.scatter(x.data(), gram, out.data());
          })
      .def(
          "scatter_block",
          [](const OwnedMatrix& a, HostArray<const double, 2> x, HostArray<double, 2> out) {
            nb::gil_scoped_release release;
            a.matrix.scatter_block(x.data(), x.shape(1), out.data());
          });
  m.def(
      "orthogonalize",
      [](HostArray<double, 2> basis, HostArray<double, 2> dual, int first, double negligible,
         HostArray<double> w, HostArray<double> unit, HostArray<double> out) {
        nb::gil_scoped_release release;
        cpu::orthogonalize(
            basis_of(basis), basis_of(dual), first, negligible, w.data(), unit.data(), out.data());
      });
  m.def("combine_rows", [](HostArray<const double, 2> weights, HostArray<double, 2> basis) {
    nb::gil_scoped_release release;
    cpu::combine_rows(weights.data(), weights.shape(0), basis_of(basis));
  });
});

}  // namespace
}  // namespace sparse
