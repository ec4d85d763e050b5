#include "ops/rows.h"

#include "bindings/registry.h"

namespace sparse {
namespace {

const Bindings row_bindings([](nb::module_& m) {
  m.def("activation", [](int kind, const array& x, Where s) {
    if (kind < 0 || kind > Activation::kGeluFast) fail("activation", "has no kind ", kind, ".");
    return apply(Activation{static_cast<Activation::Kind>(kind)}, {}, {x}, s)[0];
  });
  m.def("softmax", [](const array& x, Where s) { return apply(Softmax{}, {}, {x}, s)[0]; });
  m.def("layer_norm", [](const Operands& in, double eps, Where s) {
    return apply(LayerNorm{eps}, {}, in, s)[0];
  });
});

}  // namespace
}  // namespace sparse
