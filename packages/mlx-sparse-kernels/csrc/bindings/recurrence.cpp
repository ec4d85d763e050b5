#include "ops/recurrence.h"

#include <nanobind/stl/shared_ptr.h>

#include <bit>

#include "bindings/registry.h"

namespace sparse {
namespace {

// The vector and the scalar instructions of each stage.
using Listing = std::vector<std::array<std::vector<std::array<int32_t, 8>>, 2>>;

std::vector<recurrence::Stage> stages_of(const Listing& listing) {
  std::vector<recurrence::Stage> stages;
  for (const auto& [vectors, scalars] : listing) {
    recurrence::Stage& stage = stages.emplace_back();
    using recurrence::Instruction;
    for (const auto& words : vectors) stage.vectors.push_back(std::bit_cast<Instruction>(words));
    for (const auto& words : scalars) stage.scalars.push_back(std::bit_cast<Instruction>(words));
  }
  return stages;
}

// Only the recorder makes one, so its indices are not checked.
struct LinkedProgram {
  LinkedProgram(
      const Listing& once, const Listing& repeated, std::array<int32_t, 3> vectors,
      int32_t triangle, int32_t condition)
      : program(new recurrence::Program{
            stages_of(once), stages_of(repeated), vectors[0], vectors[1], vectors[2], triangle,
            condition}) {
    // The GPU reads the code of a lone stage.
    if (!repeated.empty()) return;
    for (const auto& part : once.at(0)) {
      for (const auto& each : part) words.insert(words.end(), each.begin(), each.end());
    }
  }

  Operands operands(const Arrays& given) const {
    Operands all{array(words.data(), {static_cast<int>(words.size())}, mx::int32)};
    all.insert(all.end(), given.begin(), given.end());
    return all;
  }

  std::shared_ptr<const recurrence::Program> program;
  std::vector<int32_t> words;
};

void bind_recurrence(nb::module_& m) {
  using recurrence::Opcode;
  nb::enum_<Opcode> opcodes(m, "Opcode");
  for (int32_t code = 0;
       const char* name :
       {"combine",        "multiply",   "inner",  "abs_sum", "project",   "subtract",
        "append",         "product",    "move",   "plus",    "minus",     "times",
        "divide",         "sqrt",       "abs",    "conj",    "real_part", "less",
        "less_equal",     "equal",      "select", "load",    "store",     "load_triangle",
        "store_triangle", "jump_unless"}) {
    opcodes.value(name, Opcode{code++});
  }

  nb::class_<LinkedProgram>(m, "Program")
      .def(nb::init<const Listing&, const Listing&, std::array<int32_t, 3>, int32_t, int32_t>())
      .def(
          "run_stage",
          [](const LinkedProgram& self, const Arrays& operands, std::vector<int> blocks, Where s) {
            const RecurrenceStage op{{self.program, std::move(blocks), 0}};
            return apply(op, {}, self.operands(operands), s);
          })
      .def(
          "run_loop", [](const LinkedProgram& self, std::vector<PatternView> patterns,
                         const Arrays& operands, std::vector<int> blocks, int repeats) {
            const RecurrenceLoop op{{self.program, std::move(blocks), repeats}};
            return apply(op, std::move(patterns), self.operands(operands), {});
          });

  m.def("default_is_gpu", [] {
    const StreamPolicy& policy = *stream_policy;
    return policy.is_gpu(policy.resolve({}));
  });
}

const Bindings recurrence_bindings(bind_recurrence);

}  // namespace
}  // namespace sparse
