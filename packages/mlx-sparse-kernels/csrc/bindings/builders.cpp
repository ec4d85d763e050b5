// The builders of cpu/structure/builders.h. Patterns and arrays must be evaluated and contiguous,
// and positions in range.
#include "backend/cpu/structure/builders.h"

#include <nanobind/ndarray.h>

#include <cstring>
#include <deque>

#include "backend/cpu/launch.h"
#include "backend/cpu/runtime/moves.h"
#include "backend/cpu/structure/patterns.h"
#include "bindings/registry.h"
#include "ops/log1p.h"
#include "ops/move_values.h"

namespace sparse::builders {
namespace {

using Name = const std::string&;
using MaybeArray = const std::optional<array>&;
// A list, or a range's start, step and length.
using Chosen = const std::variant<array, std::array<int32_t, 3>>&;

class BuiltArrays final : public cpu::BuilderMemory {
 public:
  explicit BuiltArrays(const char* operation) : operation_(operation) {}

  int32_t* result(int64_t count) override {
    array out(
        {axis_length(operation_, "the row offsets or entries", count)}, mx::int32, nullptr, {});
    require_memory(operation_, out.nbytes());
    allocate_output(out);
    out.set_status(array::Status::available);
    return results.emplace_back(out).data<int32_t>();
  }
  char* scratch(int64_t bytes) override { return scratch_.emplace_back(operation_, bytes).start(); }

  Arrays results;

 private:
  const char* operation_;
  std::deque<AlignedMemory> scratch_;
};

template <class Builder, class... Arguments>
Arrays build_now(Name operation, Builder builder, const Arguments&... arguments) {
  const nb::gil_scoped_release release;
  BuiltArrays memory(operation.c_str());
  builder(arguments..., memory);
  return memory.results;
}

const int32_t* ints_of(MaybeArray a) {
  return a ? data_of<int32_t>(*a) : nullptr;
}

// As stored, whether or not the view is transposed.
cpu::Entries stored_entries(const PatternView& a) {
  return cpu::entries_of(a.storage(), a.pattern->outer, a.pattern->inner);
}

cpu::Compressed stored_rows(const PatternView& a, MaybeArray order = std::nullopt) {
  const cpu::Entries e = stored_entries(a);
  return {e.indptr, e.column, ints_of(order), e.rows, e.columns, e.size};
}

cpu::Positions positions_of(Chosen chosen) {
  if (const array* list = std::get_if<array>(&chosen)) {
    return {data_of<int32_t>(*list), 0, 1, list->shape(0)};
  }
  const auto [start, step, count] = std::get<1>(chosen);
  return {nullptr, start, step, count};
}

bool same_ints(const array& a, const array& b) {
  return a.size() == b.size() &&
         (a.size() == 0 || std::memcmp(a.data<char>(), b.data<char>(), a.nbytes()) == 0);
}

using HostIndices = nb::ndarray<nb::ro, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// A checked copy of int32 or int64 indices or offsets, or nothing if any is faulty.
std::optional<array> import_indices(Name name, HostIndices host, int high, bool offsets) {
  int32_t fault = 0;
  const Arrays copy = build_now(name, [&](cpu::BuilderMemory& memory) {
    const auto check = [&, size = host.size()](const auto* from) {
      int32_t* const to = memory.result(size);
      return offsets ? cpu::check_indptr(from, size, high, to)
                     : cpu::check_indices(from, size, 0, high, to);
    };
    fault = host.itemsize() == 4 ? check(static_cast<const int32_t*>(host.data()))
                                 : check(static_cast<const int64_t*>(host.data()));
  });
  return fault == cpu::kNoFault ? std::optional(copy[0]) : std::nullopt;
}

const Bindings builder_bindings([](nb::module_& m) {
  m.def("import_indices", &import_indices);
  m.def("is_available", [](const array& a) { return a.is_available(); });
  m.def("entry_order", [](PatternView a) {
    const nb::gil_scoped_release release;
    return static_cast<int>(cpu::ordering_of(stored_entries(a)));
  });
  m.def("largest_entries", [](PatternView a, array values, int64_t full, bool skip_nan) {
    return build_now(
        "largest_entries", cpu::largest_entries, stored_entries(a), a.transposed,
        data_of<char>(values), values.itemsize(), full, skip_nan)[0];
  });
  m.def("log1p", &log1p_of);
  m.def("same_indices", &same_ints);
  m.def("filter_entries", [](Name name, PatternView a, array keep, bool as_coo) {
    return build_now(name, cpu::filter_entries, stored_entries(a), data_of<bool>(keep), as_coo);
  });
  m.def("filter_band", [](Name name, PatternView a, int low, int high, bool as_coo) {
    return build_now(name, cpu::filter_band, stored_entries(a), low, high, as_coo);
  });
  m.def("select_rows", [](Name name, PatternView a, Chosen rows) {
    return build_now(name, cpu::select_rows, stored_rows(a), positions_of(rows));
  });
  m.def(
      "select_block",
      [](Name name, PatternView a, MaybeArray order, Chosen rows, Chosen columns, bool sort) {
        return build_now(
            name, cpu::select_block, stored_rows(a, order), positions_of(rows),
            positions_of(columns), sort);
      });
  m.def(
      "find_entries", [](Name name, PatternView a, MaybeArray order, Chosen rows, Chosen columns) {
        return build_now(
            name, cpu::find_entries, stored_rows(a, order), positions_of(rows),
            positions_of(columns));
      });
  m.def("compress_entries", [](PatternView a) {
    return build_now("group_entries", cpu::compress_entries, stored_entries(a), a.transposed);
  });
  m.def("compress_sorted_rows", [](PatternView a) {
    return build_now("group_entries", cpu::compress_sorted_rows, stored_entries(a))[0];
  });
  m.def("merge_duplicates", [](PatternView a) {
    return build_now("merge_duplicates", cpu::merge_duplicates, stored_rows(a));
  });
  m.def(
      "merge_patterns", [](Name name, PatternView a, MaybeArray a_order, PatternView b,
                           MaybeArray b_order, bool unite) {
        return build_now(
            name, cpu::merge_patterns, stored_rows(a, a_order), stored_rows(b, b_order), unite);
      });
  m.def(
      "stack_patterns", [](Name name, const std::vector<PatternView>& patterns,
                           const std::vector<std::pair<int, int>>& corners, int rows, bool as_coo) {
        std::vector<cpu::Block> blocks;
        for (const PatternView& a : patterns) {
          const auto [top, left] = corners.at(blocks.size());
          blocks.push_back({stored_entries(a), a.transposed, top, left});
        }
        return as_coo ? build_now(name, cpu::stack_as_coo, blocks)
                      : build_now(name, cpu::stack_as_csr, blocks, rows);
      });

  m.def("list_moves", [](MaybeArray sources, MaybeArray offsets, int count) {
    const cpu::Moves moves{
        ints_of(sources), ints_of(offsets), offsets ? offsets->shape(0) - 1 : 0, count};
    return build_now("spmm", [&](cpu::BuilderMemory& memory) {
      int32_t* const indptr = memory.result(count + int64_t{1});
      cpu::list_offsets(moves, indptr);
      cpu::list_sources(moves, memory.result(indptr[count]));
    });
  });
  m.def(
      "move_values", [](array values, MaybeArray sources, MaybeArray offsets, int size, int count) {
        return apply(MoveValues{size, count}, {}, {values, sources, offsets}, {})[0];
      });
});

}  // namespace
}  // namespace sparse::builders
