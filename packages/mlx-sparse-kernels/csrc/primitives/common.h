// What every primitive needs from MLX: errors, streams, memory and tracing.
#pragma once

#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "mlx/ops.h"
#include "mlx/primitives.h"
#include "mlx/utils.h"

namespace sparse {

namespace mx = mlx::core;
using mx::array;
using Arrays = std::vector<array>;

// Reaches Python as TypeError.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] void fail(const char* operation, const Parts&... parts) {
  using mx::operator<<;
  std::ostringstream message;
  ((message << '[' << operation << "] ") << ... << parts);
  throw Error(message.str());
}

// A shape as Python prints it.
std::string describe(const mx::Shape& shape);

// The stream asked for if it is a CPU stream, and otherwise the default CPU stream.
mx::Stream cpu_stream(mx::StreamOrDevice stream);

// Gives the array row-major memory that starts on a cache line.
void allocate_output(array& out);

// Null for an empty array, which may have no buffer.
template <class T>
T* data_of(const array& a) {
  return a.size() == 0 ? nullptr : const_cast<array&>(a).data<T>();
}

// Whether the arrays depend on an argument of mx.compile or a mapped input of mx.vmap, and so
// cannot be evaluated.
bool is_traced(const Arrays& arrays);

// Whether this thread is inside a function that MLX is tracing.
bool in_transform();

// An inner transform clears the marks that keep an outer one's graph through an evaluation.
void evaluate_keeping_graph(const Arrays& arrays);

// Evaluates structure and cuts it from its graph, so that it can be kept and used as a constant.
void settle(const Arrays& arrays);

// The vmap rule of last resort: one call for each slice, with the results stacked on axis 0.
std::pair<Arrays, std::vector<int>> map_slices(
    const Arrays& inputs, const std::vector<int>& axes, mx::Stream stream,
    const std::function<Arrays(const Arrays&)>& function);

// A primitive whose functions always choose a CPU stream.
class CpuPrimitive : public mx::Primitive {
 public:
  using mx::Primitive::Primitive;

  void eval_gpu(const Arrays&, Arrays&) override {
    fail<std::logic_error>(name(), "was placed on a GPU stream, for which it has no kernel.");
  }
};

// A primitive whose functions take their stream from metal::choose_stream.
class DevicePrimitive : public mx::Primitive {
 public:
  using mx::Primitive::Primitive;

  void eval_cpu(const Arrays& inputs, Arrays& outputs) final;

 protected:
  virtual void eval_on_host(const Arrays& inputs, Arrays& outputs) = 0;
};

}  // namespace sparse
