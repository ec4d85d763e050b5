// Copies of NumPy's arrays and of evaluated ones, made at once, on all threads and in memory that
// is quick to fault in.
#include <nanobind/ndarray.h>

#include "backend/cpu/runtime/moves.h"
#include "bindings/registry.h"
#include "core/memory.h"

namespace sparse::builders {
namespace {

using HostVector = nb::ndarray<nb::ro, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

array new_vector(const char* name, int32_t count, mx::Dtype dtype) {
  array out({count}, dtype, nullptr, {});
  require_memory(name, out.nbytes());
  allocate_output(out);
  out.set_status(array::Status::available);
  return out;
}

// As MoveValues, but with no derivative. Nothing unless the values are a vector that can be read.
std::optional<array> move_values_now(
    array values, std::optional<array> sources, std::optional<array> offsets, int32_t count) {
  const auto readable = [](const std::optional<array>& a) {
    return !a || (a->ndim() == 1 && a->size() > 0 && a->is_available() && a->strides()[0] == 1);
  };
  if (!readable(values) || !readable(sources) || !readable(offsets)) return std::nullopt;
  const nb::gil_scoped_release release;
  array out = new_vector("move_values", count, values.dtype());
  const cpu::Moves moves{
      sources ? sources->data<int32_t>() : nullptr, offsets ? offsets->data<int32_t>() : nullptr,
      offsets ? offsets->shape(0) - 1 : 0, count, values.shape(0)};
  cpu::move_values(moves, values.data<char>(), values.itemsize(), out.data<char>());
  return out;
}

// The type must be the vector's own, or float32 for float64. Nothing if that overflows.
std::optional<array> import_vector(const std::string& name, HostVector host, mx::Dtype dtype) {
  const nb::gil_scoped_release release;
  const int32_t count = host.size(), start = 0, run[] = {0, count};
  array out = new_vector(name.c_str(), count, dtype);
  if (host.itemsize() == dtype.size()) {
    cpu::move_values({&start, run, 1, count, count}, host.data(), dtype.size(), out.data<char>());
  } else if (!cpu::narrow_values(
                 static_cast<const double*>(host.data()), count, out.data<float>())) {
    return std::nullopt;
  }
  return out;
}

const Bindings host_array_bindings([](nb::module_& m) {
  m.def("import_vector", &import_vector);
  m.def("move_values_now", &move_values_now);
});

}  // namespace
}  // namespace sparse::builders
