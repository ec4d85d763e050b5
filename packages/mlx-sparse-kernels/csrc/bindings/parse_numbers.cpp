#include <locale.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "bindings/registry.h"

namespace sparse {
namespace {

bool is_blank(char c) {
  return c == ' ' || c == '\t' || c == '\r' || c == '\v' || c == '\f';
}

// The end of the decimal number at `first`, or `first` if there is none. A zero byte ends the text.
const char* parse_number(const char* first, const char* last, double& value) {
  // Most numbers of a sparse matrix are indices, and integers parse much faster.
  uint32_t whole = 0;
  const auto digits = std::from_chars(first, last, whole);
  if (digits.ec == std::errc() && (*digits.ptr == ' ' || *digits.ptr == '\n')) {
    value = whole;
    return digits.ptr;
  }
#if defined(__cpp_lib_to_chars)
  const auto [stop, error] = std::from_chars(first, last, value);
  if (error == std::errc()) return stop;
#endif
  // This one also takes a plus sign and numbers out of range, and is the only one on macOS.
  static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  char* end = nullptr;
  value = strtod_l(first, &end, plain);
  const auto is_hexadecimal = [](char c) { return c == 'x' || c == 'X'; };
  return std::any_of<const char*>(first, end, is_hexadecimal) ? first : end;
}

// Fills `values` from lines of `columns` numbers. Gives the number of values, the number of lines
// that were passed, and whether those were all.
std::tuple<size_t, size_t, bool> parse_numbers(
    std::string_view text, size_t columns, nb::ndarray<double, nb::ndim<1>, nb::c_contig> values) {
  const nb::gil_scoped_release released;
  const char *at = text.data(), *last = at + text.size();
  double* out = values.data();
  const size_t capacity = values.size();
  for (size_t count = 0, lines = 0;; ++lines, ++at) {
    const size_t before = count;
    while (true) {
      while (is_blank(*at)) ++at;
      if (at == last || *at == '\n') break;
      if (count == capacity) return {before, lines, false};
      at = parse_number(at, last, out[count++]);
      if (at != last && *at != '\n' && !is_blank(*at)) return {before, lines, false};
    }
    if (count != before && count != before + columns) return {before, lines, false};
    if (at == last) return {count, lines, true};
  }
}

const Bindings number_bindings([](nb::module_& m) { m.def("parse_numbers", &parse_numbers); });

}  // namespace
}  // namespace sparse
