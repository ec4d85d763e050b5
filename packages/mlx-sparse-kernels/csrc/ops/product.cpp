#include "ops/product.h"

#include "backend/metal/placement.h"
#include "ops/batching.h"
#include "ops/dispatch.h"
#include "ops/memory.h"

namespace sparse {

const cpu::Operand& Launch::operator[](size_t i) const {
  static const cpu::Operand& left_out = *new cpu::Operand;
  return i < operands.size() ? operands[i] : left_out;
}

mx::Dtype value_type(const char* operation, const Arrays& operands) {
  const mx::Dtype dtype = mx::result_type(operands);
  if (!mx::issubdtype(dtype, mx::inexact)) {
    fail<TypeError>(
        operation, "values must be float32, float16, bfloat16, float64 or complex64 but are ",
        dtype, ".");
  }
  return dtype;
}

mx::Stream product_stream(
    const char* operation, const Arrays& operands, mx::StreamOrDevice stream) {
  return metal::choose_stream(operation, value_type(operation, operands), stream);
}

array Product::make(const std::shared_ptr<Product>& primitive, Arrays operands) {
  const mx::Dtype dtype = value_type(primitive->name(), operands);
  mx::Shape shape = primitive->result_shape(operands);
  const Sparsity& sparsity = primitive->sparsity_;
  Arrays inputs = sparsity.arrays();
  const auto add_grouping = [&](const Sparsity& read) {
    if (!read.stored_by_row()) std::ranges::copy(read.by_row(), std::back_inserter(inputs));
  };
  if (primitive->reads_rows_) add_grouping(sparsity);
  std::ranges::for_each(sparsity.factors, add_grouping);
  for (array& operand : operands) inputs.push_back(mx::astype(operand, dtype, primitive->stream()));
  return array(std::move(shape), primitive->result_type(dtype), primitive, std::move(inputs));
}

int Product::first_operand() const {
  const auto regrouped = std::ranges::count(sparsity_.factors, false, &Sparsity::stored_by_row);
  return first_grouping() + 3 * (uses_grouping() + regrouped);
}

void Product::expect(
    const Arrays& operands, int operand, int axis, int length, const char* what) const {
  if (operands[operand].shape(axis) == length) return;
  fail(
      name(), parameters()[operand].name, " must have ", length, " ", what, " but has shape ",
      describe(operands[operand].shape()), ".");
}

mx::Shape Product::batch_shape(const Arrays& operands) const {
  mx::Shape batch;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [label, core_rank, _] = parameters()[i];
    const mx::Shape& shape = operands[i].shape();
    if (std::ssize(shape) < core_rank) {
      fail(
          name(), label, " must have at least ", core_rank, core_rank == 1 ? " axis" : " axes",
          " but has shape ", describe(shape), ".");
    }
    const mx::Shape leading(shape.begin(), shape.end() - core_rank);
    try {
      batch = mx::broadcast_shapes(batch, leading);
    } catch (const std::invalid_argument&) {
      fail(
          name(), "batch axes must broadcast, but ", label, " has ", describe(leading), " against ",
          describe(batch), ".");
    }
  }
  return batch;
}

mx::Shape Product::result_shape(const Arrays& operands) const {
  mx::Shape shape = batch_shape(operands);
  for (int extent : core_shape(operands)) shape.push_back(extent);
  double elements = 1;
  for (int extent : shape) elements *= extent;
  if (elements > 0x1p48) {
    fail<std::overflow_error>(name(), "a result of shape ", describe(shape), " is too large.");
  }
  return shape;
}

std::vector<mx::Shape> Product::output_shapes(const Arrays& inputs) {
  return {result_shape(operands_of(inputs))};
}

bool Product::is_equivalent(const mx::Primitive& other) const {
  const auto& theirs = static_cast<const Product&>(other);
  return sparsity_.same_form(theirs.sparsity_) && reads_rows_ == theirs.reads_rows_;
}

void Product::eval_gpu(const Arrays& inputs, Arrays& outputs) {
  if (outputs[0].size() == 0) return allocate_output(outputs[0]);

  int next_grouping = first_grouping();
  const auto rows_of = [&](const Sparsity& read, int own) -> metal::Rows {
    if (read.stored_by_row()) return {inputs[own], inputs[own + 1]};
    const int first = std::exchange(next_grouping, next_grouping + 3);
    return {inputs[first], inputs[first + 1], inputs[first + 2]};
  };
  const Arrays operands = operands_of(inputs);
  metal::Job job{
      .stream = stream(),
      .batch = batch_shape(operands),
      .sparsity = sparsity_,
      .outer = inputs[0],
      .inner = inputs[1],
      .operands = operands,
      .out = outputs[0]};
  if (sparsity_.taps) job.taps = inputs[2];
  if (reads_rows_) job.by_row = rows_of(sparsity_, 0);
  for (const Sparsity& factor : sparsity_.factors) {
    job.factors.push_back(rows_of(factor, 2 + 2 * job.factors.size()));
  }
  launch_on_gpu(job);
}

void Product::eval_on_host(const Arrays& inputs, Arrays& outputs) {
  array& out = outputs[0];
  allocate_output(out);
  if (out.size() == 0) return;

  const auto indices = [&](int i) { return data_of<const int32_t>(inputs[i]); };
  int next_grouping = first_grouping();
  const auto rows_of = [&](const Sparsity& read, int own) -> cpu::Compressed {
    if (read.stored_by_row())
      return {indices(own), indices(own + 1), nullptr, read.rows(), read.columns()};
    const int first = std::exchange(next_grouping, next_grouping + 3);
    return {indices(first), indices(first + 1), indices(first + 2), read.rows(), read.columns()};
  };
  Launch launch{
      .entries = sparsity_.layout().entries(indices(0), indices(1)),
      .by_row =
          {reads_rows_ ? rows_of(sparsity_, 0) : cpu::Compressed{},
           sparsity_.taps ? indices(2) : nullptr, sparsity_.tap_count},
      .transposed = sparsity_.transposed};
  for (const Sparsity& factor : sparsity_.factors) {
    launch.factors.push_back(rows_of(factor, 2 + 2 * launch.factors.size()));
  }

  const Arrays operands = operands_of(inputs);
  std::vector<PackedOperand> packed;
  for (size_t i = 0; i < operands.size(); ++i) {
    packed.emplace_back(operands[i], parameters()[i].core_rank, parameters()[i].any_strides);
  }

  const mx::Shape batch = batch_shape(operands);
  cpu::Result result{
      cpu::kernels(to_cpu(operands[0].dtype())), {batch.begin(), batch.end()}, out.data<char>()};
  const double scratch = scratch_bytes(operands, result);
  dispatch(
      *this, outputs, scratch,
      [kernel = kernel(), launch = std::move(launch), packed = std::move(packed),
       result = std::move(result)]() mutable {
        for (const PackedOperand& operand : packed) launch.operands.push_back(operand.pack());
        kernel(launch, result);
      });
}

array Product::tangent_from(
    const Sparsity& sparsity, Arrays operands, int operand, const array& tangent) {
  operands[operand] = tangent;
  return apply(sparsity, operands);
}

Arrays Product::jvp(
    const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) {
  const Sparsity sparsity = sparsity_.rebound(primals);
  const Arrays operands = operands_of(primals);
  std::optional<array> total;
  for (size_t i = 0; i < argnums.size(); ++i) {
    const array term = tangent_from(sparsity, operands, argnums[i] - first_operand(), tangents[i]);
    total = total ? mx::add(*total, term, stream()) : term;
  }
  return {mx::broadcast_to(*total, result_shape(operands), stream())};
}

Arrays Product::vjp(
    const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
    const Arrays&) {
  const Sparsity sparsity = sparsity_.rebound(primals);
  const Arrays operands = operands_of(primals);
  Arrays results;
  for (int argnum : argnums) {
    const array full = cotangent_of(sparsity, operands, argnum - first_operand(), cotangents[0]);
    results.push_back(sum_like(full, primals[argnum], stream()));
  }
  return results;
}

std::pair<Arrays, std::vector<int>> Product::vmap(
    const Arrays& inputs, const std::vector<int>& axes) {
  const auto operand_axes = axes.begin() + first_operand();
  if (std::any_of(axes.begin(), operand_axes, [](int axis) { return axis >= 0; })) {
    return map_slices(inputs, axes, stream(), [&](const Arrays& slices) {
      return Arrays{apply(sparsity_.rebound(slices), operands_of(slices))};
    });
  }

  std::vector<int> core_ranks;
  for (const Parameter& parameter : parameters()) core_ranks.push_back(parameter.core_rank);
  const Arrays operands =
      mapped_to_batch(operands_of(inputs), {operand_axes, axes.end()}, core_ranks, stream());
  return {{apply(sparsity_.rebound(inputs), operands)}, {0}};
}

}  // namespace sparse
