// Copies of NumPy's arrays, made on all threads and in memory that is quick to fault in.
#include <nanobind/ndarray.h>

#include "backend/cpu/numeric/moves.h"
#include "bindings/registry.h"
#include "core/memory.h"

namespace sparse::builders {
namespace {

using HostVector = nb::ndarray<nb::ro, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// The type must be the vector's own, or float32 for float64. Nothing if that overflows.
std::optional<array> import_vector(const std::string& name, HostVector host, mx::Dtype dtype) {
  const nb::gil_scoped_release release;
  const int32_t count = host.size(), start = 0, run[] = {0, count};
  array out({count}, dtype, nullptr, {});
  require_memory(name.c_str(), out.nbytes());
  allocate_output(out);
  out.set_status(array::Status::available);
  if (host.itemsize() == dtype.size()) {
    cpu::move_values({&start, run, 1, count, count}, host.data(), dtype.size(), out.data<char>());
  } else if (!cpu::narrow_values(
                 static_cast<const double*>(host.data()), count, out.data<float>())) {
    return std::nullopt;
  }
  return out;
}

const Bindings host_array_bindings([](nb::module_& m) { m.def("import_vector", &import_vector); });

}  // namespace
}  // namespace sparse::builders
