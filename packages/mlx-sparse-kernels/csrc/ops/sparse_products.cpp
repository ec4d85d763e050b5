// spmm and sddmm, which are each other's derivatives, and segment_argmax.
#include "backend/metal/placement.h"
#include "ops/operations.h"
#include "ops/product.h"

namespace sparse {
namespace {

// The operands of a reduction over rows: x, then the values unless they are ones.
class RowReduction : public Product {
 public:
  using Product::Product;

  static Arrays operands(const std::optional<array>& values, const array& x) {
    return values ? Arrays{x, *values} : Arrays{x};
  }

 protected:
  static std::optional<array> values_in(const Arrays& operands) {
    return operands.size() > 1 ? std::optional(operands[1]) : std::nullopt;
  }

  std::span<const Parameter> parameters() const override {
    static constexpr Parameter kParameters[] = {{"x", 2}, {"values", 1}};
    return kParameters;
  }

  mx::Shape core_shape(const Arrays& operands) const override {
    expect(operands, 0, -2, sparsity().columns(), "rows");
    if (operands.size() > 1) expect(operands, 1, -1, sparsity().size(), "entries");
    return {sparsity().rows(), operands[0].shape(-1)};
  }
};

class Spmm : public RowReduction {
 public:
  using RowReduction::RowReduction;
  DEFINE_NAME(spmm)

 protected:
  Kernel kernel() const override {
    if (reads_rows()) {
      return [kin = sparsity().kinship()](const Launch& in, const cpu::Result& out) {
        cpu::Compressed pattern = in.by_row.pattern;
        pattern.kin = kin.get();
        cpu::spmm(pattern, in[0], in[1], out);
      };
    }
    return [](const Launch& in, const cpu::Result& out) {
      cpu::scatter_spmm(in.entries, in.transposed, in[0], in[1], out);
    };
  }

  double scratch_bytes(const Arrays& operands, const cpu::Result& out) const override {
    return reads_rows() ? cpu::spmm_scratch_bytes(sparsity().size(), operands[0].shape(-1), out)
                        : 0;
  }

  void launch_on_gpu(const metal::Job& job) const override { metal::spmm(job); }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    return spmm(sparsity, values_in(operands), operands[0], stream());
  }

  // For Y = A X: dX = A^H G, and dA = G X^H at the stored positions.
  array cotangent_of(
      const Sparsity& sparsity, const Arrays& operands, int operand, const array& g) override {
    if (operand == 1) return sddmm(sparsity, g, conjugate(operands[0]), stream());
    std::optional<array> values = values_in(operands);
    if (values) values = conjugate(*values);
    return spmm(sparsity.transpose(), values, g, stream());
  }
};

class Sddmm : public Product {
 public:
  using Product::Product;
  DEFINE_NAME(sddmm)

 protected:
  std::span<const Parameter> parameters() const override {
    static constexpr Parameter kParameters[] = {{"a", 2}, {"b", 2}};
    return kParameters;
  }

  mx::Shape core_shape(const Arrays& operands) const override {
    expect(operands, 0, -2, sparsity().rows(), "rows");
    expect(operands, 1, -2, sparsity().columns(), "rows");
    expect(operands, 1, -1, operands[0].shape(-1), "columns, as a has,");
    return {sparsity().size()};
  }

  Kernel kernel() const override {
    return [](const Launch& in, const cpu::Result& out) {
      cpu::sddmm(in.entries, in[in.transposed], in[!in.transposed], out);
    };
  }

  void launch_on_gpu(const metal::Job& job) const override { metal::sddmm(job); }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    return sddmm(sparsity, operands[0], operands[1], stream());
  }

  // For S = A B^T at the stored positions, with G as a sparse matrix: dA = G conj(B), dB = G^T
  // conj(A).
  array cotangent_of(
      const Sparsity& sparsity, const Arrays& operands, int operand, const array& g) override {
    return spmm(
        operand == 0 ? sparsity : sparsity.transpose(), g, conjugate(operands[1 - operand]),
        stream());
  }
};

class SegmentArgmax : public RowReduction {
 public:
  SegmentArgmax(mx::Stream stream, Sparsity sparsity, bool give_columns)
      : RowReduction(stream, std::move(sparsity), true), give_columns_(give_columns) {}
  DEFINE_NAME(segment_argmax)

  bool is_equivalent(const mx::Primitive& other) const override {
    return Product::is_equivalent(other) &&
           give_columns_ == static_cast<const SegmentArgmax&>(other).give_columns_;
  }

 protected:
  mx::Dtype result_type(mx::Dtype) const override { return mx::int32; }

  Kernel kernel() const override {
    return [give_columns = give_columns_](const Launch& in, const cpu::Result& out) {
      cpu::segment_argmax(in.by_row.pattern, in[0], in[1], give_columns, out);
    };
  }

  void launch_on_gpu(const metal::Job& job) const override {
    metal::segment_argmax(job, give_columns_);
  }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    return segment_argmax(sparsity, values_in(operands), operands[0], give_columns_, stream());
  }

  array cotangent_of(const Sparsity&, const Arrays&, int, const array&) override {
    fail<std::logic_error>(name(), "returns indices, which have no derivative.");
  }

 private:
  bool give_columns_;
};

}  // namespace

array spmm(
    const Sparsity& sparsity, const std::optional<array>& values, const array& x,
    mx::StreamOrDevice stream_or_device) {
  Arrays operands = Spmm::operands(values, x);
  const mx::Stream stream = product_stream("spmm", operands, stream_or_device);
  if (x.ndim() == 1) {
    if (x.shape(0) != sparsity.columns()) {
      fail(
          "spmm", "x must have ", sparsity.columns(), " rows but has shape ", describe(x.shape()),
          ".");
    }
    return mx::squeeze(spmm(sparsity, values, mx::expand_dims(x, 1, stream), stream), -1, stream);
  }
  // For one column, adding each entry where it belongs beats reading the values out of order
  // through a grouping, and needs none built. A GPU would need atomics for that.
  const bool scatter =
      !metal::is_gpu(stream) && !sparsity.stored_by_row() && x.ndim() > 1 && x.shape(-1) == 1;
  const mx::Dtype dtype = value_type("spmm", operands);
  // Scattering sums in the result itself, so that must be at least float32.
  if (scatter) operands[0] = mx::astype(x, mx::promote_types(dtype, mx::float32), stream);
  const array result = Product::make(std::make_shared<Spmm>(stream, sparsity, !scatter), operands);
  return mx::astype(result, dtype, stream);
}

array sddmm(const Sparsity& sparsity, const array& a, const array& b, mx::StreamOrDevice stream) {
  return Product::make(
      std::make_shared<Sddmm>(product_stream("sddmm", {a, b}, stream), sparsity, false), {a, b});
}

array segment_argmax(
    const Sparsity& sparsity, const std::optional<array>& values, const array& x, bool give_columns,
    mx::StreamOrDevice stream_or_device) {
  Arrays operands = SegmentArgmax::operands(values, x);
  const mx::Stream stream = product_stream("segment_argmax", operands, stream_or_device);
  for (array& operand : operands) operand = mx::stop_gradient(operand, stream);
  return Product::make(std::make_shared<SegmentArgmax>(stream, sparsity, give_columns), operands);
}

}  // namespace sparse
