#include "ops/structure.h"

#include "backend/cpu/runtime/thread_pool.h"
#include "backend/cpu/structure/coordinates.h"
#include "backend/cpu/structure/patterns.h"
#include "backend/cpu/structure/product_pattern.h"
#include "backend/cpu/structure/sorting.h"
#include "backend/metal/coordinates.h"
#include "ops/builder.h"

namespace sparse {
namespace {

// Runs check(pointer, size, out) on indices of any integer type.
template <class Check>
Arrays build_check(
    const char* name, const array& source, std::vector<int64_t> parameters, Check check,
    mx::StreamOrDevice stream_or_device) {
  const mx::Stream stream = cpu_stream(stream_or_device);
  array indices = source;
  if (indices.dtype() == mx::uint64) {
    // Above 2^63 the cast below would turn an index that is too large into a small negative one.
    indices = mx::minimum(indices, array(INT64_MAX, mx::uint64), stream);
  }
  const bool wide = indices.dtype() != mx::int32;
  if (wide) indices = mx::astype(indices, mx::int64, stream);
  return build(
      {.name = name,
       .parameters = std::move(parameters),
       .shapes = {source.shape(), {}},
       .kernel =
           [=, size = source.size()](const Buffers& b) {
             *b.out(1) =
                 wide ? check(b.in<int64_t>(0), size, b.out(0)) : check(b.in(0), size, b.out(0));
           }},
      {indices}, stream);
}

// Runs kernel(entries, buffers) on a pattern.
template <class Kernel>
Arrays build_from(const Pattern& pattern, Recipe recipe, Kernel kernel, mx::StreamOrDevice stream) {
  const Layout layout = pattern.layout();
  recipe.parameters.insert(
      recipe.parameters.end(), {layout.compressed, layout.rows, layout.columns});
  recipe.kernel = [=](const Buffers& b) { kernel(layout.entries(b.in(0), b.in(1)), b); };
  return build(recipe, {pattern.outer(), pattern.inner()}, stream);
}

// Runs kernel(left, right, threads, buffers) on two factors. `extra` follows them as input 4.
template <class Kernel>
array build_product(
    const char* name, const Sparsity& left, const Sparsity& right, const Arrays& extra, int size,
    Kernel kernel, mx::StreamOrDevice stream) {
  const Arrays a = left.by_row(), b = right.by_row();
  Arrays inputs{a[0], a[1], b[0], b[1]};
  inputs.insert(inputs.end(), extra.begin(), extra.end());
  const int32_t rows = left.rows(), inner = right.rows(), columns = right.columns();
  const int threads = cpu::thread_count();
  const auto left_kin = left.kinship(), right_kin = right.kinship();
  return build(
      {.name = name,
       .parameters = {columns},
       .shapes = {{size}},
       .scratch_bytes = cpu::product_scratch_bytes(inner, columns, right.size(), threads),
       .kernel =
           [=](const Buffers& in) {
             kernel(
                 cpu::Compressed{in.in(0), in.in(1), nullptr, rows, inner, left_kin.get()},
                 cpu::Compressed{in.in(2), in.in(3), nullptr, inner, columns, right_kin.get()},
                 threads, in);
           }},
      inputs, stream)[0];
}

cpu::Coordinates coordinates_in(const Buffers& b, int first_input, int32_t capacity) {
  return {
      b.in<cpu::Coordinate>(first_input), capacity,
      std::clamp(*b.in(first_input + 1), 0, capacity)};
}

}  // namespace

Arrays check_indices(const array& indices, int32_t low, int32_t high, mx::StreamOrDevice stream) {
  const auto check = [=](const auto* from, int64_t size, int32_t* out) {
    return cpu::check_indices(from, size, low, high, out);
  };
  return build_check("check_indices", indices, {low, high}, check, stream);
}

Arrays check_indptr(const array& indptr, int32_t entries, mx::StreamOrDevice stream) {
  const auto check = [=](const auto* from, int64_t size, int32_t* out) {
    return cpu::check_indptr(from, size, entries, out);
  };
  return build_check("check_indptr", indptr, {entries}, check, stream);
}

array expand_rows(const Pattern& pattern, mx::StreamOrDevice stream) {
  if (!pattern.layout().compressed) return pattern.outer();
  return build_from(
      pattern, {.name = "expand_rows", .shapes = {pattern.inner().shape()}},
      [](const cpu::Entries& entries, const Buffers& b) { cpu::expand_rows(entries, b.out(0)); },
      stream)[0];
}

array ordering(const Pattern& pattern, mx::StreamOrDevice stream) {
  return build_from(
      pattern, {.name = "ordering", .shapes = {mx::Shape{}}},
      [](const cpu::Entries& entries, const Buffers& b) { *b.out(0) = cpu::ordering_of(entries); },
      stream)[0];
}

Arrays group_entries(const Pattern& pattern, bool by_column, bool sort, mx::StreamOrDevice stream) {
  const Layout& layout = pattern.layout();
  const int32_t groups = by_column ? layout.columns : layout.rows;
  const int offsets = axis_length("compress", "the row offsets", groups + int64_t{1});
  // Entries that arrive row by row are sorted within each column already.
  sort = sort && !(layout.compressed && by_column);
  const int32_t indices = by_column ? layout.rows : layout.columns;
  const int threads = cpu::thread_count();
  return build_from(
      pattern,
      {.name = "group_entries",
       .parameters = {by_column, sort},
       .shapes = {{offsets}, {layout.size}, {layout.size}},
       .scratch_bytes =
           sort ? cpu::sorting_scratch_bytes(groups, indices, layout.size, threads) : 0},
      [=](const cpu::Entries& entries, const Buffers& b) {
        const cpu::Grouping grouping{b.out(0), b.out(1), b.out(2)};
        if (!sort) return cpu::group_entries(entries, by_column, grouping);
        cpu::sort_entries(entries, by_column, threads, static_cast<char*>(b.scratch), grouping);
      },
      stream);
}

Arrays merge_repeats(const Pattern& pattern, mx::StreamOrDevice stream) {
  const int32_t size = pattern.layout().size;
  return build_from(
      pattern, {.name = "merge_repeats", .shapes = {pattern.outer().shape(), {size}, {size + 1}}},
      [](const cpu::Entries& entries, const Buffers& b) {
        const cpu::Compressed sorted{entries.indptr, entries.column, nullptr, entries.rows};
        cpu::merge_repeats(sorted, entries.size, b.out(0), b.out(1), b.out(2));
      },
      stream);
}

array count_product(const Sparsity& left, const Sparsity& right, mx::StreamOrDevice stream) {
  const int offsets = axis_length("product_pattern", "the row offsets", left.rows() + int64_t{1});
  const auto kernel = [](const auto& a, const auto& b, int threads, const Buffers& in) {
    cpu::count_product(a, b, threads, static_cast<char*>(in.scratch), in.out(0));
  };
  return build_product("count_product", left, right, {}, offsets, kernel, stream);
}

array list_product(
    const Sparsity& left, const Sparsity& right, const array& indptr, int32_t size,
    mx::StreamOrDevice stream) {
  const auto kernel = [](const auto& a, const auto& b, int threads, const Buffers& in) {
    cpu::list_product(a, b, in.in(4), threads, static_cast<char*>(in.scratch), in.out(0));
  };
  return build_product("list_product", left, right, {indptr}, size, kernel, stream);
}

Arrays hash_coordinates(
    const array& coords, const array& active, Triple stride, mx::StreamOrDevice stream) {
  const int32_t capacity = coords.shape(0);
  return build(
      {.name = "hash_coordinates",
       .parameters = {stride[0], stride[1], stride[2]},
       .shapes = {{static_cast<int>(cpu::table_size(capacity))}, {capacity, 4}, {capacity}, {1}},
       .kernel =
           [=](const Buffers& b) {
             *b.out(3) = cpu::hash_coordinates(
                 coordinates_in(b, 0, capacity), stride, b.out(0), b.out<cpu::Coordinate>(1),
                 b.out(2));
           },
       .launch_on_gpu = std::bind_front(metal::hash_coordinates, stride)},
      {coords, active}, stream);
}

array find_neighbors(
    const array& table, const array& hashed, const array& outputs, const array& active,
    Triple stride, const array& offsets, mx::StreamOrDevice stream) {
  const int32_t rows = outputs.shape(0), taps = offsets.shape(0);
  axis_length("map_kernel", "output rows times taps", int64_t{rows} * taps);
  return build(
      {.name = "find_neighbors",
       .parameters = {stride[0], stride[1], stride[2]},
       .shapes = {{rows, taps}},
       .kernel =
           [=, words = table.shape(0)](const Buffers& b) {
             cpu::find_neighbors(
                 {b.in(0), words, b.in<cpu::Coordinate>(1)}, coordinates_in(b, 2, rows), stride,
                 b.in<Triple>(4), taps, b.out(0));
           },
       .launch_on_gpu = std::bind_front(metal::find_neighbors, stride)},
      {table, hashed, outputs, active, offsets}, stream)[0];
}

array count_neighbors(const array& neighbors, mx::StreamOrDevice stream) {
  const int32_t rows = neighbors.shape(0), taps = neighbors.shape(1);
  return build(
      {.name = "count_neighbors",
       .shapes = {{rows + 1}},
       .kernel = [=](const Buffers& b) { cpu::count_neighbors(b.in(0), rows, taps, b.out(0)); },
       .launch_on_gpu = metal::count_neighbors},
      {neighbors}, stream)[0];
}

Arrays list_neighbors(
    const array& neighbors, const array& indptr, int32_t capacity, mx::StreamOrDevice stream) {
  const int32_t rows = neighbors.shape(0), taps = neighbors.shape(1);
  return build(
      {.name = "list_neighbors",
       .shapes = {{capacity}, {capacity}},
       .kernel =
           [=](const Buffers& b) {
             cpu::list_neighbors(b.in(0), b.in(1), rows, taps, capacity, b.out(0), b.out(1));
           },
       .launch_on_gpu = metal::list_neighbors},
      {neighbors, indptr}, stream);
}

}  // namespace sparse
