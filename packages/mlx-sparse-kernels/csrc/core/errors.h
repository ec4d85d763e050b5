// The exceptions that reach Python, and their messages.
#pragma once

#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "mlx/ops.h"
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
inline std::string describe(const mx::Shape& shape) {
  std::string text = "(";
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

// A size as the length of an axis. Raises OverflowError if MLX cannot index that far.
inline int axis_length(const char* operation, const char* what, int64_t size) {
  if (size <= INT32_MAX) return static_cast<int>(size);
  fail<std::overflow_error>(
      operation, what, " would number ", size, ", but an MLX axis holds at most ", INT32_MAX, ".");
}

}  // namespace sparse
