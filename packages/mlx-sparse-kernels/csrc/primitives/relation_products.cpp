// relation_matmul and relation_outer, which are each other's derivatives.
#include "primitives/operations.h"
#include "primitives/product.h"

namespace sparse {
namespace {

class RelationMatmul : public Product {
 public:
  using Product::Product;
  DEFINE_NAME(relation_matmul)

 protected:
  enum { kX, kWeights, kBias };

  std::span<const Parameter> parameters() const override {
    static constexpr Parameter kParameters[] = {{"x", 2}, {"weights", 3, true}, {"bias", 1}};
    return kParameters;
  }

  mx::Shape core_shape(const Arrays& operands) const override {
    const int channels = operands[kWeights].shape(-1);
    expect(operands, kX, -2, sparsity().columns(), "rows");
    expect(operands, kWeights, -3, sparsity().tap_count, "taps");
    expect(operands, kWeights, -2, operands[kX].shape(-1), "input channels");
    if (operands.size() > kBias) expect(operands, kBias, -1, channels, "channels");
    return {sparsity().rows(), channels};
  }

  Kernel kernel() const override {
    return [](const Launch& in, const cpu::Result& out) {
      cpu::relation_matmul(in.by_row, in[kX], in[kWeights], in[kBias], out);
    };
  }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    const auto bias = operands.size() > kBias ? std::optional(operands[kBias]) : std::nullopt;
    return relation_matmul(sparsity, operands[kX], operands[kWeights], bias, stream());
  }

  array tangent_from(
      const Sparsity& sparsity, Arrays operands, int operand, const array& tangent) override {
    if (operand == kBias) return mx::expand_dims(tangent, -2, stream());
    return Product::tangent_from(sparsity, {operands[kX], operands[kWeights]}, operand, tangent);
  }

  // For y[o] = bias + sum of x[i] W[t] over pairs (o, i, t):
  // dx[i] = sum of g[o] W[t]^H, dW[t] = sum of x[i]^H g[o], and dbias = sum of g[o].
  array cotangent_of(
      const Sparsity& sparsity, const Arrays& operands, int operand, const array& g) override {
    if (operand == kBias) {
      return mx::squeeze(precise_sum(g, {static_cast<int>(g.ndim()) - 2}), -2, stream());
    }
    if (operand == kWeights) return relation_outer(sparsity, conjugate(operands[kX]), g, stream());
    const array adjoint = mx::swapaxes(conjugate(operands[kWeights]), -1, -2, stream());
    return relation_matmul(sparsity.transpose(), g, adjoint, std::nullopt, stream());
  }
};

class RelationOuter : public Product {
 public:
  using Product::Product;
  DEFINE_NAME(relation_outer)

 protected:
  std::span<const Parameter> parameters() const override {
    static constexpr Parameter kParameters[] = {{"a", 2}, {"b", 2}};
    return kParameters;
  }

  mx::Shape core_shape(const Arrays& operands) const override {
    expect(operands, 0, -2, sparsity().columns(), "rows");
    expect(operands, 1, -2, sparsity().rows(), "rows");
    return {sparsity().tap_count, operands[0].shape(-1), operands[1].shape(-1)};
  }

  Kernel kernel() const override {
    return [](const Launch& in, const cpu::Result& out) {
      cpu::relation_outer(in.by_row, in[0], in[1], out);
    };
  }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    return relation_outer(sparsity, operands[0], operands[1], stream());
  }

  // For S[t] = sum of a[i]^T b[o] over pairs (o, i, t):
  // da[i] = sum of conj(b[o]) G[t]^T, and db[o] = sum of conj(a[i]) G[t].
  array cotangent_of(
      const Sparsity& sparsity, const Arrays& operands, int operand, const array& g) override {
    const array other = conjugate(operands[1 - operand]);
    if (operand == 1) return relation_matmul(sparsity, other, g, std::nullopt, stream());
    return relation_matmul(
        sparsity.transpose(), other, mx::swapaxes(g, -1, -2, stream()), std::nullopt, stream());
  }
};

}  // namespace

array relation_matmul(
    const Sparsity& sparsity, const array& x, const array& weights,
    const std::optional<array>& bias, mx::StreamOrDevice stream) {
  return Product::make(
      std::make_shared<RelationMatmul>(cpu_stream(stream), sparsity, true),
      bias ? Arrays{x, weights, *bias} : Arrays{x, weights});
}

array relation_outer(
    const Sparsity& sparsity, const array& a, const array& b, mx::StreamOrDevice stream) {
  return Product::make(std::make_shared<RelationOuter>(cpu_stream(stream), sparsity, true), {a, b});
}

}  // namespace sparse
