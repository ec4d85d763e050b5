// Vectors made at once from NumPy's arrays and from evaluated ones, on all threads and in memory
// that is quick to fault in.
#include <nanobind/ndarray.h>

#include "backend/cpu/runtime/moves.h"
#include "backend/cpu/spmm.h"
#include "bindings/registry.h"
#include "core/memory.h"
#include "core/tracing.h"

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

bool is_readable_vector(const array& a) {
  return a.ndim() == 1 && a.size() > 0 && a.is_available() && a.strides()[0] == 1;
}

void copy_vector(const void* values, int32_t count, int value_size, void* out) {
  const int32_t start = 0, run[] = {0, count};
  cpu::move_values({&start, run, 1, count, count}, values, value_size, out);
}

// As MoveValues, but with no derivative. Nothing unless the values are a vector that can be read.
std::optional<array> move_values_now(
    array values, std::optional<array> sources, std::optional<array> offsets, int32_t count) {
  const auto readable = [](const std::optional<array>& a) { return !a || is_readable_vector(*a); };
  if (!readable(values) || !readable(sources) || !readable(offsets)) return std::nullopt;
  const nb::gil_scoped_release release;
  array out = new_vector("move_values", count, values.dtype());
  const cpu::Moves moves{
      sources ? sources->data<int32_t>() : nullptr, offsets ? offsets->data<int32_t>() : nullptr,
      offsets ? offsets->shape(0) - 1 : 0, count, values.shape(0)};
  cpu::move_values(moves, values.data<char>(), values.itemsize(), out.data<char>());
  return out;
}

// As JoinChannels, but with no derivative. Nothing unless all are readable vectors of one type.
std::optional<array> join_vectors_now(const Arrays& parts) {
  int64_t count = 0;
  for (const array& part : parts) {
    if (!is_readable_vector(part) || part.dtype() != parts[0].dtype()) return std::nullopt;
    count += part.size();
  }
  if (count == 0 || count > INT32_MAX) return std::nullopt;
  const nb::gil_scoped_release release;
  array out = new_vector("join_channels", count, parts[0].dtype());
  for (char* to = out.data<char>(); const array& part : parts) {
    copy_vector(part.data<char>(), part.size(), part.itemsize(), to);
    to += part.nbytes();
  }
  return out;
}

// As `spmm` with a vector, but with no derivative. Waking the stream's thread takes as long as such
// a product. A shorter one is likely part of a longer graph, and a longer one hides that wait.
// The operands are copies, which keep their memory if another thread assigns to the originals.
std::optional<array> spmv_now(const PatternView& a, const array values, const array x) {
  constexpr int64_t kFewestEntries = 1 << 14, kMostWork = 1 << 20;
  if (a.size() < kFewestEntries || int64_t{a.size()} + a.rows() > kMostWork) return std::nullopt;
  for (const array* part : {&a.pattern->outer, &a.pattern->inner, &values, &x}) {
    if (!is_constant(*part) || !is_readable_vector(*part)) return std::nullopt;
  }
  const StreamPolicy& policy = *stream_policy;
  const bool suits = a.stored_by_row() && values.shape(0) == a.size() &&
                     x.shape(0) == a.columns() && values.dtype() == x.dtype() &&
                     mx::issubdtype(x.dtype(), mx::floating);
  if (!suits || in_transform() || policy.is_gpu(policy.resolve({}))) return std::nullopt;
  const nb::gil_scoped_release release;
  array out = new_vector("spmm", a.rows(), x.dtype());
  cpu::multiply_vector_now(a, values, x, out);
  return out;
}

// The type must be the vector's own, or float32 for float64. Nothing if that overflows.
std::optional<array> import_vector(const std::string& name, HostVector host, mx::Dtype dtype) {
  const nb::gil_scoped_release release;
  const int32_t count = host.size();
  array out = new_vector(name.c_str(), count, dtype);
  if (host.itemsize() == dtype.size()) {
    copy_vector(host.data(), count, dtype.size(), out.data<char>());
  } else if (!cpu::narrow_values(
                 static_cast<const double*>(host.data()), count, out.data<float>())) {
    return std::nullopt;
  }
  return out;
}

const Bindings host_array_bindings([](nb::module_& m) {
  m.def("import_vector", &import_vector);
  m.def("join_vectors_now", &join_vectors_now);
  m.def("spmv_now", &spmv_now);
  m.def("move_values_now", &move_values_now);
});

}  // namespace
}  // namespace sparse::builders
