// What iterative solvers spend their time in besides products: work on columns, and ILU(0).
#include "backend/cpu/columns.h"
#include "direct/incomplete.h"
#include "ops/batched.h"
#include "ops/solvers.h"

namespace sparse {
namespace {

// A primitive on contiguous (..., n, k) operands and (..., 1, k) coefficients.
class ColumnOperation : public Batched {
 public:
  ColumnOperation(mx::Stream stream, int inputs) : Batched(stream, std::vector(inputs, 2)) {}
  DEFINE_DEFAULT_IS_EQUIVALENT()

 protected:
  // Calls kernel(output of one member, its inputs...) for each member of the batch.
  template <size_t Count, class Kernel>
  void for_each_member(const Arrays& inputs, Arrays& outputs, double scratch_bytes, Kernel kernel) {
    array& out = outputs[0];
    allocate_output(out);
    if (out.size() == 0) return;
    std::array<cpu::Operand, Count> operands;
    for (size_t i = 0; i < Count; ++i) operands[i] = operand(inputs, i);
    dispatch_as(
        out.dtype(), outputs, scratch_bytes,
        [=, batch = batch_of(inputs), size = int64_t{out.shape(-2)} * out.shape(-1),
         to = data_of<void>(out)]<class T>(T) {
          for (int64_t index = 0; index < cpu::count_of(batch); ++index) {
            std::array<const T*, Count> from;
            for (size_t i = 0; i < Count; ++i) {
              from[i] = reinterpret_cast<const T*>(operands[i].member(batch, index));
            }
            kernel(static_cast<T*>(to) + index * size, from);
          }
        });
  }

  void expect(const array& a, const char* label, int rows, int columns) const {
    if (a.ndim() >= 2 && a.shape(-2) == rows && a.shape(-1) == columns) return;
    fail(
        name(), label, " must have shape (..., ", rows, ", ", columns, ") but has shape ",
        describe(a.shape()), ".");
  }

  std::pair<int, int> core_of(const array& a, const char* label) const {
    if (a.ndim() >= 2) return {a.shape(-2), a.shape(-1)};
    fail(name(), label, " must have at least 2 axes but has shape ", describe(a.shape()), ".");
  }

  // Both operations are sums of products of two inputs, which are neighbours.
  Arrays jvp(
      const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) override {
    std::optional<array> total;
    for (size_t i = 0; i < argnums.size(); ++i) {
      Arrays pair{primals[argnums[i] & ~1], primals[argnums[i] | 1]};
      pair[argnums[i] & 1] = tangents[i];
      const array term = product(pair[0], pair[1]);
      total = total ? mx::add(*total, term, stream()) : term;
    }
    return {mx::broadcast_to(*total, output_shapes(primals)[0], stream())};
  }

  virtual array product(const array& first, const array& second) = 0;
};

class ColumnInner : public ColumnOperation {
 public:
  explicit ColumnInner(mx::Stream stream) : ColumnOperation(stream, 2) {}
  DEFINE_NAME(column_inner)

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const auto [n, k] = core_of(inputs[0], "a");
    expect(inputs[1], "b", n, k);
    return {result_shape(inputs, {1, k})};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    const int64_t n = inputs[0].shape(-2), k = inputs[0].shape(-1);
    // A row of sums for each piece, which has at least 64 rows, and for each thread.
    const double sums = (n / 64 + 1.0 + cpu::threads_for(n * k / 2.0)) * k;
    for_each_member<2>(
        inputs, outputs, sums * wide_size(outputs[0].dtype()),
        [=](auto* out, auto in) { cpu::column_inner(in[0], in[1], n, k, out); });
  }

  // For s = a^H b: da = b conj(g) and db = a g.
  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
      const Arrays&) override {
    Arrays results;
    for (int argnum : argnums) {
      const array g = argnum == 0 ? mx::conjugate(cotangents[0], stream()) : cotangents[0];
      results.push_back(
          sum_like(mx::multiply(primals[1 - argnum], g, stream()), primals[argnum], stream()));
    }
    return results;
  }

 protected:
  Arrays apply(const Arrays& inputs) override { return {product(inputs[0], inputs[1])}; }
  array product(const array& a, const array& b) override { return column_inner(a, b, stream()); }
};

class ColumnCombine : public ColumnOperation {
 public:
  explicit ColumnCombine(mx::Stream stream) : ColumnOperation(stream, 4) {}
  DEFINE_NAME(column_combine)

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const auto [n, k] = core_of(inputs[1], "x");
    expect(inputs[0], "alpha", 1, k);
    expect(inputs[2], "beta", 1, k);
    expect(inputs[3], "y", n, k);
    return {result_shape(inputs, {n, k})};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    for_each_member<4>(
        inputs, outputs, 0, [n = inputs[1].shape(-2), k = inputs[1].shape(-1)](auto* out, auto in) {
          cpu::column_combine(in[0], in[1], in[2], in[3], n, k, out);
        });
  }

  // For alpha x: d alpha = x^H g and dx = conj(alpha) g.
  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
      const Arrays&) override {
    Arrays results;
    for (int argnum : argnums) {
      const array &partner = primals[argnum ^ 1], &g = cotangents[0];
      const array full = argnum & 1 ? product(mx::conjugate(partner, stream()), g)
                                    : column_inner(partner, g, stream());
      results.push_back(sum_like(full, primals[argnum], stream()));
    }
    return results;
  }

 protected:
  Arrays apply(const Arrays& in) override {
    return {column_combine(in[0], in[1], in[2], in[3], stream())};
  }
  array product(const array& a, const array& x) override { return mx::multiply(a, x, stream()); }
};

class IncompleteLu : public Batched {
 public:
  IncompleteLu(mx::Stream stream, Sparsity sparsity)
      : Batched(stream, {1}), sparsity_(std::move(sparsity)) {}
  DEFINE_NAME(incomplete_lu)

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    if (inputs[0].ndim() > 0 && inputs[0].shape(-1) == sparsity_.size()) return {inputs[0].shape()};
    fail(
        name(), "values must have ", sparsity_.size(), " entries but has shape ",
        describe(inputs[0].shape()), ".");
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    allocate_output(outputs[0]);
    if (outputs[0].size() == 0) return;
    const mx::Dtype dtype = outputs[0].dtype();
    const int64_t count = outputs[0].size() / sparsity_.size();
    const double each = wide_size(dtype) * sparsity_.size() + 8.0 * sparsity_.rows();
    dispatch_as(
        dtype, outputs, each * std::min<int64_t>(count, cpu::thread_count()),
        [pattern = sparsity_.pattern, count, values = data_of<const void>(inputs[0]),
         out = data_of<void>(outputs[0])]<class T>(T) {
          const cpu::Entries entries = pattern->layout().entries(
              data_of<const int32_t>(pattern->outer()), data_of<const int32_t>(pattern->inner()));
          direct::incomplete_lu(
              entries, static_cast<const T*>(values), count, static_cast<T*>(out));
        });
  }

  // NaN in place of an error, as MLX asks for this tangent even behind a stop_gradient.
  Arrays jvp(const Arrays&, const Arrays& tangents, const std::vector<int>&) override {
    return {mx::multiply(tangents[0], array(NAN), stream())};
  }

  Arrays vjp(const Arrays&, const Arrays&, const std::vector<int>&, const Arrays&) override {
    fail(
        name(),
        "has no derivative. As the M of a solver it needs none; elsewhere, stop its gradient.");
  }

 protected:
  Arrays apply(const Arrays& inputs) override {
    return {incomplete_lu(sparsity_, inputs[0], stream())};
  }

 private:
  Sparsity sparsity_;
};

array make_promoted(std::shared_ptr<Batched> primitive, Arrays inputs) {
  const mx::Dtype dtype = solver_type(inputs);
  const mx::Stream stream = primitive->stream();
  for (array& input : inputs)
    input = mx::contiguous(mx::astype(input, dtype, stream), false, stream);
  return make_result(std::move(primitive), dtype, std::move(inputs));
}

}  // namespace

array column_inner(const array& a, const array& b, mx::StreamOrDevice stream) {
  return make_promoted(std::make_shared<ColumnInner>(cpu_stream(stream)), {a, b});
}

array column_combine(
    const array& alpha, const array& x, const array& beta, const array& y,
    mx::StreamOrDevice stream) {
  return make_promoted(std::make_shared<ColumnCombine>(cpu_stream(stream)), {alpha, x, beta, y});
}

array incomplete_lu(const Sparsity& sparsity, const array& values, mx::StreamOrDevice stream) {
  return make_promoted(std::make_shared<IncompleteLu>(cpu_stream(stream), sparsity), {values});
}

}  // namespace sparse
