#include "ops/attention.h"

#include "bindings/registry.h"

namespace sparse {
namespace {

const Bindings attention_bindings([](nb::module_& m) {
  m.def("attention", [](const Operands& in, double scale, Where s) {
    return apply(Attention{scale}, {}, in, s);
  });
  m.def("attention_gradient", [](const Operands& in, double scale, Where s) {
    return apply(AttentionGradient{scale}, {}, in, s);
  });
  m.def("attention_sum", [](const Operands& in, double scale, bool transposed, Where s) {
    return attention_sum({scale, transposed}, in, s);
  });
});

}  // namespace
}  // namespace sparse
