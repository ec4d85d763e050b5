#include "ops/common.h"

#include "backend/metal/placement.h"

namespace sparse {

std::string describe(const mx::Shape& shape) {
  std::string text = "(";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

void DevicePrimitive::eval_cpu(const Arrays& inputs, Arrays& outputs) {
  // A simulated GPU is a CPU stream.
  metal::is_gpu(stream()) ? eval_gpu(inputs, outputs) : eval_on_host(inputs, outputs);
}

}  // namespace sparse
