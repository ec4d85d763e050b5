// The base of the primitives that take a pattern and dense operands. It supplies promotion,
// broadcasting, strides and the transform rules, given a shape rule, a kernel and the adjoints.
//
// The inputs are the sparsity's arrays, then a grouping for each pattern that is read by row but
// not stored so, then the operands.
#pragma once

#include <span>

#include "backend/cpu/products.h"
#include "backend/metal/products.h"
#include "ops/sparsity.h"

namespace sparse {

// One evaluation, free of MLX arrays so that it can run on the stream's thread.
struct Launch {
  cpu::Entries entries;  // as stored, not transposed
  cpu::Relation by_row;  // set if the primitive reads rows
  std::vector<cpu::Compressed> factors;
  bool transposed;
  std::vector<cpu::Operand> operands;

  // An operand that is left out has no data.
  const cpu::Operand& operator[](size_t i) const;
};

class Product : public DevicePrimitive {
 public:
  struct Parameter {
    const char* name;
    int core_rank;  // the trailing axes that are not batch
    bool any_strides = false;
  };

  Product(mx::Stream stream, Sparsity sparsity, bool reads_rows)
      : DevicePrimitive(stream), sparsity_(std::move(sparsity)), reads_rows_(reads_rows) {}

  // Checks and promotes the operands, and makes the result.
  static array make(const std::shared_ptr<Product>& primitive, Arrays operands);

  void eval_gpu(const Arrays& inputs, Arrays& outputs) override;
  DEFINE_GRADS()
  DEFINE_VMAP()
  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override;
  bool is_equivalent(const mx::Primitive& other) const override;

 protected:
  using Kernel = std::function<void(const Launch&, const cpu::Result&)>;

  void eval_on_host(const Arrays& inputs, Arrays& outputs) override;

  virtual std::span<const Parameter> parameters() const = 0;
  // Checks the operands' trailing axes and gives the result's.
  virtual mx::Shape core_shape(const Arrays& operands) const = 0;
  virtual mx::Dtype result_type(mx::Dtype operands) const { return operands; }
  virtual Kernel kernel() const = 0;
  // About the most that the kernel allocates. The operands and the indices cannot be read yet.
  virtual double scratch_bytes(const Arrays& /*operands*/, const cpu::Result&) const { return 0; }
  virtual void launch_on_gpu(const metal::Job&) const = 0;

  // The same operation on other arguments.
  virtual array apply(const Sparsity&, const Arrays& operands) = 0;
  // The result's tangent from one operand's. The default suits an operand that it is linear in.
  virtual array tangent_from(const Sparsity&, Arrays operands, int operand, const array& tangent);
  // One operand's cotangent, before it is summed over the batch axes that the operand lacks.
  virtual array cotangent_of(
      const Sparsity&, const Arrays& operands, int operand, const array& cotangent) = 0;

  // Raises unless that axis of that operand has the expected length.
  void expect(const Arrays& operands, int operand, int axis, int length, const char* what) const;
  array conjugate(const array& a) { return mx::conjugate(a, stream()); }

  const Sparsity& sparsity() const { return sparsity_; }
  bool reads_rows() const { return reads_rows_; }

 private:
  bool uses_grouping() const { return reads_rows_ && !sparsity_.stored_by_row(); }
  int first_grouping() const {
    return 2 + sparsity_.taps.has_value() + 2 * sparsity_.factors.size();
  }
  int first_operand() const;
  Arrays operands_of(const Arrays& inputs) const {
    return {inputs.begin() + first_operand(), inputs.end()};
  }
  mx::Shape batch_shape(const Arrays& operands) const;
  mx::Shape result_shape(const Arrays& operands) const;

  Sparsity sparsity_;
  bool reads_rows_;
};

// The type that the operands promote to. Raises TypeError unless it is one of the value types.
mx::Dtype value_type(const char* operation, const Arrays& operands);

// The stream on which that operation runs for these operands.
mx::Stream product_stream(const char* operation, const Arrays& operands, mx::StreamOrDevice);

}  // namespace sparse
