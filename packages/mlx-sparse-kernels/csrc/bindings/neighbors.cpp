#include "ops/neighbors.h"

#include "bindings/registry.h"

namespace sparse {
namespace {

const Bindings neighbor_bindings([](nb::module_& m) {
  m.def("nearest_points", [](const Operands& in, double limit, int most, int total) {
    return apply(NearestPoints{{}, limit, most, total}, {}, in, {});
  });
  m.def("count_points", [](const Operands& in, double limit, int most) {
    return apply(CountPoints{{}, limit, most}, {}, in, {})[0];
  });
  m.def("farthest_points", [](const Operands& in, int batches, int samples) {
    return apply(FarthestPoints{{}, batches, samples}, {}, in, {})[0];
  });
});

}  // namespace
}  // namespace sparse
