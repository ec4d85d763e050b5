#include <nanobind/ndarray.h>
#include <nanobind/stl/complex.h>

#include "bindings/registry.h"
#include "direct/incomplete/threshold.h"

namespace sparse {
namespace {

template <class T>
using HostVector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig>;

template <class T>
nb::object copy_to_numpy(const std::vector<T>& from) {
  return nb::ndarray<nb::numpy, const T>(from.data(), {from.size()}).cast();
}

// Takes canonical CSC. Gives a Status, or the two triangles and the two orders.
template <class T>
nb::object run_threshold_lu(
    HostVector<int32_t> indices, HostVector<int32_t> indptr, HostVector<T> values, double tolerance,
    double fill_factor, double pivot_threshold) try {
  const direct::Columns a{
      {indptr.data(), indptr.data() + indptr.size()},
      {indices.data(), indices.data() + indices.size()}};
  const auto factors = [&] {
    const nb::gil_scoped_release released;
    return direct::threshold_lu(a, values.data(), {tolerance, fill_factor, pivot_threshold});
  }();
  const auto parts = [](const auto& triangle) {
    return nb::make_tuple(
        copy_to_numpy(triangle.values), copy_to_numpy(triangle.rows),
        copy_to_numpy(triangle.starts));
  };
  return nb::make_tuple(
      parts(factors.lower), parts(factors.upper), copy_to_numpy(factors.rows),
      copy_to_numpy(factors.columns));
} catch (const direct::Failure& failure) {
  return nb::cast(failure.status);
}

const Bindings threshold_lu_bindings([](nb::module_& m) {
  m.def("real_threshold_lu", &run_threshold_lu<double>);
  m.def("complex_threshold_lu", &run_threshold_lu<direct::Complex>);
});

}  // namespace
}  // namespace sparse
