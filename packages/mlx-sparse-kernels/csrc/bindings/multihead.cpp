#include "ops/multihead.h"

#include "bindings/registry.h"

namespace sparse {
namespace {

const Bindings multihead_bindings([](nb::module_& m) {
  m.def("multihead_spmm", &multihead_spmm);
  m.def("segment_softmax", &segment_softmax);
  m.def("stream_is_gpu", [](Where stream) {
    const StreamPolicy& policy = *stream_policy;
    return policy.is_gpu(policy.resolve(stream));
  });
});

}  // namespace
}  // namespace sparse
