#include "core/primitive.h"

#include "core/batching.h"
#include "core/fixed_broadcast.h"
#include "core/memory.h"
#include "core/tracing.h"
#include "mlx/primitives.h"

namespace sparse {
namespace {

mx::Dtype value_type(const Signature& signature, const Operands& operands) {
  std::optional<mx::Dtype> common;
  bool has_complex = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) continue;
    const mx::Dtype given = operands[i]->dtype();
    has_complex |= given == mx::complex64 && signature.rule(i).cast != Cast::keep;
    if (signature.rule(i).cast != Cast::promote) continue;
    common = mx::promote_types(common.value_or(given), given);
  }
  if (!common) return mx::int32;
  const bool real = signature.types == ValueTypes::real;
  if (signature.types == ValueTypes::at_least_float32) return widened(*common);
  if (signature.types == ValueTypes::any) return *common;
  if (mx::issubdtype(*common, mx::inexact) && !(real && has_complex)) return *common;
  fail<TypeError>(
      signature.name, "values must be float32, float16, bfloat16",
      real ? " or float64" : ", float64 or complex64", " but are ",
      has_complex ? mx::complex64 : *common, ".");
}

mx::Shape batch_shape(const Call& call) {
  mx::Shape batch;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const auto& [label, core_rank, cast, role] = call.operation->signature.rule(i);
    if (!call.operands[i] || core_rank == kUnbatched) continue;
    const mx::Shape& shape = call[i].shape();
    if (std::ssize(shape) < core_rank) {
      fail(
          call.name(), label, " must have at least ", core_rank, core_rank == 1 ? " axis" : " axes",
          " but has shape ", describe(shape), ".");
    }
    const mx::Shape leading(shape.begin(), shape.end() - core_rank);
    try {
      batch = mx::broadcast_shapes(batch, leading);
    } catch (const std::invalid_argument&) {
      fail(
          call.name(), "batch axes must broadcast, but ", label, " has ", describe(leading),
          " against ", describe(batch), ".");
    }
  }
  return batch;
}

// Checks the operands' shapes.
std::pair<std::vector<mx::Shape>, std::vector<mx::Dtype>> shapes_and_types(const Call& call) {
  const mx::Shape batch = batch_shape(call);
  std::vector<mx::Shape> shapes;
  std::vector<mx::Dtype> dtypes;
  for (const Output& output : call.operation->outputs(call)) {
    mx::Shape& shape = shapes.emplace_back(output.batched ? batch : mx::Shape{});
    for (int extent : output.core_shape) shape.push_back(extent);
    double elements = 1;
    for (int extent : shape) elements *= extent;
    if (elements > 0x1p48) {
      fail<std::overflow_error>(
          call.name(), "a result of shape ", describe(shape), " is too large.");
    }
    dtypes.push_back(output.dtype);
  }
  return {std::move(shapes), std::move(dtypes)};
}

array prepare(array operand, const OperandRule& rule, mx::Dtype dtype, mx::Stream stream) {
  if (rule.role == Role::structure) {
    const bool ready = is_constant(operand) && operand.flags().row_contiguous;
    return ready ? operand : mx::contiguous(mx::stop_gradient(operand, stream), false, stream);
  }
  if (rule.role == Role::constant) operand = mx::stop_gradient(operand, stream);
  if (rule.cast == Cast::keep) return operand;
  return mx::astype(operand, rule.cast == Cast::promote ? dtype : widened(dtype), stream);
}

// A pattern, and how the kernel reads it.
struct PatternUse {
  PatternView view;
  Layout layout;

  bool sorted() const {
    return layout == Layout::sorted_by_row || layout == Layout::sorted_by_column;
  }
  PatternView as_read() const {
    const bool by_column = layout == Layout::by_column || layout == Layout::sorted_by_column;
    return by_column ? view.transpose() : view;
  }
  bool needs_grouping() const {
    return layout != Layout::stored && (sorted() || !as_read().stored_by_row());
  }
  int input_count() const { return needs_grouping() ? 5 : 2; }

  // The arrays are inputs of the primitive, which MLX compares itself.
  bool operator==(const PatternUse& other) const {
    return view.storage() == other.view.storage() && view.transposed == other.view.transposed &&
           layout == other.layout;
  }
};

// Its inputs are each pattern's two arrays, with the three of a grouping if the kernel reads one,
// then the kernel's plan if it has one, and then the operands that were given.
class Primitive final : public mx::Primitive {
 public:
  Primitive(const Call& call, const Kernel& kernel, bool one_output, bool has_plan)
      : mx::Primitive(call.stream),
        operation_(call.operation),
        kernel_(kernel),
        one_output_(one_output),
        has_plan_(has_plan),
        first_operand_(has_plan) {
    for (int i = 0; i < std::ssize(call.patterns); ++i) {
      first_operand_ +=
          uses_.emplace_back(PatternUse{call.patterns[i], kernel.layout(call, i)}).input_count();
    }
    for (size_t slot = 0; slot < call.operands.size(); ++slot) {
      if (!call.operands[slot]) continue;
      slots_.push_back(slot);
      if (rule(slot).role == Role::structure) structure_shapes_.push_back(call[slot].shape());
    }
  }

  Arrays inputs_of(const Call& call, const std::optional<array>& plan) const {
    Arrays inputs;
    inputs.reserve(first_operand_ + slots_.size());
    for (const PatternUse& use : uses_) {
      inputs.insert(inputs.end(), {use.view.pattern->outer, use.view.pattern->inner});
      if (!use.needs_grouping()) continue;
      std::ranges::copy(use.as_read().grouped_by_row(use.sorted()), std::back_inserter(inputs));
    }
    if (plan) inputs.push_back(*plan);
    for (int slot : slots_) inputs.push_back(call[slot]);
    return inputs;
  }

  const char* name() const override { return operation_->signature.name; }

  // A simulated GPU is a CPU stream, so the kernel was chosen beforehand.
  void eval_cpu(const Arrays& inputs, Arrays& outputs) override { eval_gpu(inputs, outputs); }

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override {
    if (std::ranges::all_of(outputs, [](const array& out) { return out.size() == 0; })) {
      return static_cast<void>(std::ranges::for_each(outputs, allocate_output));
    }
    Evaluation evaluation{{operation_, {}, operands_of(inputs), stream()}, {}, {}, outputs};
    for (auto at = inputs.begin(); const PatternUse& use : uses_) {
      evaluation.patterns.push_back(use.view);
      evaluation.indices.push_back(
          use.needs_grouping() ? PatternArrays{use.as_read(), use.layout, at[2], at[3], at[4]}
                               : PatternArrays{use.as_read(), use.layout, at[0], at[1]});
      at += use.input_count();
    }
    if (has_plan_) evaluation.plan = inputs[first_operand_ - 1];
    evaluation.batch = batch_shape(evaluation);
    kernel_.launch(evaluation);
  }

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const Call call = call_on(inputs);
    bool resized = false;
    for (const PatternView& view : call.patterns)
      resized |= view.pattern->inner.shape(0) != view.size();
    for (auto expected = structure_shapes_.begin(); int slot : slots_) {
      if (rule(slot).role == Role::structure) resized |= call[slot].shape() != *expected++;
    }
    if (resized) {
      fail(
          name(), "cannot follow a change of size under shapeless compilation. ",
          "Build the structure outside the compiled function.");
    }
    return shapes_and_types(call).first;
  }

  // mx.compile can lose an output when it merges two calls that have several.
  bool is_equivalent(const mx::Primitive& other) const override {
    const auto& theirs = static_cast<const Primitive&>(other);
    return one_output_ && &kernel_ == &theirs.kernel_ && operation_->equals(*theirs.operation_) &&
           uses_ == theirs.uses_ && slots_ == theirs.slots_;
  }

  Arrays jvp(
      const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) override {
    const Call call = call_on(primals);
    Operands d(call.operands.size());
    for (size_t i = 0; i < argnums.size(); ++i) d[slot_of(argnums[i])] = tangents[i];
    return operation_->tangents(call, d);
  }

  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
      const Arrays& outputs) override {
    const Call call = call_on(primals);
    Backward backward{cotangents, outputs, std::vector<bool>(call.operands.size())};
    for (int argnum : argnums) backward.wanted[slot_of(argnum)] = true;
    const Operands d = operation_->cotangents(call, backward);
    Arrays results;
    for (int argnum : argnums) {
      const array& primal = primals[argnum];
      array cotangent = d.at(slot_of(argnum)).value();
      const int core_rank = rule(slot_of(argnum)).core_rank;
      if (core_rank > 0 && std::ssize(cotangent.shape()) > core_rank) {
        const FixedBroadcast check{{cotangent.shape(), primal.shape()}};
        cotangent = apply(check, {}, {cotangent, primal}, stream())[0];
      }
      results.push_back(sum_like(cotangent, primal, stream()));
    }
    return results;
  }

  // Mapped values become a batch axis. Mapped structure, or an operand that takes no batch, needs a
  // call for each slice. MLX also calls this with nothing mapped.
  std::pair<Arrays, std::vector<int>> vmap(
      const Arrays& inputs, const std::vector<int>& axes) override {
    std::vector<int> core_ranks(first_operand_, kUnbatched);
    for (int slot : slots_) core_ranks.push_back(rule(slot).core_rank);
    const auto reapply = [this](const Arrays& others) {
      const Call call = call_on(others);
      return call.with(call.operands);
    };
    bool mapped = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (axes[i] < 0) continue;
      if (core_ranks[i] == kUnbatched) return map_slices(inputs, axes, stream(), reapply);
      mapped = true;
    }
    const Arrays batched = mapped_to_batch(inputs, axes, core_ranks, stream());
    const Arrays results = reapply(batched);
    std::vector<int> output_axes;
    for (const Output& output : operation_->outputs(call_on(batched))) {
      output_axes.push_back(mapped && output.batched ? 0 : -1);
    }
    return {results, output_axes};
  }

 private:
  const OperandRule& rule(int slot) const { return operation_->signature.rule(slot); }
  int slot_of(int input) const { return slots_.at(input - first_operand_); }

  Operands operands_of(const Arrays& inputs) const {
    Operands operands(std::max(operation_->signature.operands.size(), slots_.size()));
    for (size_t i = 0; i < slots_.size(); ++i) operands[slots_[i]] = inputs[first_operand_ + i];
    return operands;
  }

  Call call_on(const Arrays& inputs) {
    Call call{operation_, {}, operands_of(inputs), stream()};
    for (auto at = inputs.begin(); const PatternUse& use : uses_) {
      call.patterns.push_back(use.view.with_arrays(at[0], at[1]));
      at += use.input_count();
    }
    return call;
  }

  std::shared_ptr<const Operation> operation_;
  const Kernel& kernel_;
  bool one_output_, has_plan_;
  int first_operand_;
  std::vector<PatternUse> uses_;
  std::vector<int> slots_;  // of the operands that were given
  std::vector<mx::Shape> structure_shapes_;
};

}  // namespace

Outputs index_outputs(std::initializer_list<mx::Shape> shapes) {
  Outputs outputs;
  for (const mx::Shape& shape : shapes) outputs.push_back({shape, mx::int32});
  return outputs;
}

void Call::expect(size_t operand, int axis, int length, const char* what) const {
  if (!operands[operand] || operands[operand]->shape(axis) == length) return;
  fail(
      name(), operation->signature.rule(operand).name, " must have ", length, " ", what,
      " but has shape ", describe(operands[operand]->shape()), ".");
}

Arrays Call::with(Operands others) const {
  return apply_operation(operation, patterns, std::move(others), stream);
}

Arrays Call::multilinear_tangent(const Operands& d) const {
  Arrays terms;
  for (size_t i = 0; i < d.size(); ++i) {
    if (!d[i]) continue;
    Operands others = operands;
    others[i] = d[i];
    terms.push_back(with(std::move(others))[0]);
  }
  return total_tangent(terms);
}

Arrays Call::total_tangent(const Arrays& terms) const {
  array total = terms.at(0);
  for (size_t i = 1; i < terms.size(); ++i) total = mx::add(total, terms[i], stream);
  if (total.shape() == shapes_and_types(*this).first[0]) return {total};
  // Not broadcast_to, whose shape would be fixed under shapeless compilation.
  return {mx::broadcast_arrays({total, with(operands)[0]}, stream)[0]};
}

Arrays apply_operation(
    std::shared_ptr<const Operation> operation, std::vector<PatternView> patterns,
    Operands operands, mx::StreamOrDevice asked) {
  const Signature& signature = operation->signature;
  operands.resize(std::max(operands.size(), signature.operands.size()));
  const mx::Dtype dtype = value_type(signature, operands);

  const StreamPolicy& policy = *stream_policy;
  const mx::Stream wanted = policy.resolve(asked);
  const Kernel& gpu = operation->kernels[static_cast<int>(Device::gpu)];
  const auto is_double = [](const auto& operand) {
    return operand && operand->dtype() == mx::float64;
  };
  const bool on_gpu = gpu.launch && policy.is_gpu(wanted) &&
                      std::ranges::none_of(operands, is_double) &&
                      (!gpu.usable || gpu.usable(dtype));
  const Kernel& kernel = on_gpu ? gpu : operation->kernels[static_cast<int>(Device::cpu)];
  if (!kernel.launch) fail<std::logic_error>(signature.name, "has no CPU kernel.");
  const mx::Stream stream = on_gpu ? wanted : policy.cpu_stream(wanted);

  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]) operands[i] = prepare(*operands[i], signature.rule(i), dtype, stream);
  }
  const Call call{std::move(operation), std::move(patterns), std::move(operands), stream};
  auto [shapes, dtypes] = shapes_and_types(call);
  const std::optional<array> plan = kernel.plan ? kernel.plan(call) : std::nullopt;
  const auto primitive =
      std::make_shared<Primitive>(call, kernel, shapes.size() == 1, plan.has_value());
  Arrays inputs = primitive->inputs_of(call, plan);
  if (shapes.size() > 1) return array::make_arrays(std::move(shapes), dtypes, primitive, inputs);
  return {array(std::move(shapes[0]), dtypes[0], primitive, std::move(inputs))};
}

}  // namespace sparse
