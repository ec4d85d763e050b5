#include "ops/quantized_matmul.h"

#include "bindings/registry.h"

namespace sparse {
namespace {

const Bindings quantized_bindings([](nb::module_& m) {
  m.def(
      "quantized_relation_matmul",
      [](const RelationView& relation, const array& x, const array& codes, const array& scales,
         const array& biases, const std::optional<array>& bias, int groups, int group_size,
         int bits, bool adjoint, int depth, Where s) {
        return apply(
            QuantizedMatmul{relation.tap_count, groups, group_size, bits, depth, adjoint},
            {relation.pattern}, {relation.taps, x, codes, bias, scales, biases}, s)[0];
      });
});

}  // namespace
}  // namespace sparse
