// What every primitive needs from MLX: errors, streams and base classes.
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

// Reaches Python as MemoryError.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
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

// Null for an empty array, which may have no buffer.
template <class T>
T* data_of(const array& a) {
  return a.size() == 0 ? nullptr : const_cast<array&>(a).data<T>();
}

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
