#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "mlx/utils.h"

namespace nb = nanobind;

// Lets every stream be None, as nanobind does for std::optional.
template <>
struct nb::detail::has_arg_defaults<mlx::core::StreamOrDevice> : std::true_type {};

namespace sparse {

using Where = mlx::core::StreamOrDevice;

// A static one of these adds functions to the extension module when that is imported.
struct Bindings {
  using Function = void (*)(nb::module_&);

  explicit Bindings(Function bind) { all().push_back(bind); }

  static std::vector<Function>& all() {
    static std::vector<Function> functions;
    return functions;
  }
};

}  // namespace sparse
