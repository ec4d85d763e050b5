// relation_matmul and relation_outer, which are each other's derivatives.
#include "backend/metal/placement.h"
#include "ops/batching.h"
#include "ops/channels.h"
#include "ops/operations.h"
#include "ops/product.h"

namespace sparse {
namespace {

// Output channel block g of `groups` reads input channel block g alone.
class RelationProduct : public Product {
 public:
  RelationProduct(mx::Stream stream, Sparsity sparsity, bool reads_rows, int groups)
      : Product(stream, std::move(sparsity), reads_rows), groups_(groups) {}

  bool is_equivalent(const mx::Primitive& other) const override {
    return Product::is_equivalent(other) &&
           groups_ == static_cast<const RelationProduct&>(other).groups_;
  }

 protected:
  // Both kernels read the input channels from operand 0, and have the output channels of operand 1.
  double scratch_for(const Arrays& operands, const cpu::Result& out, bool outer) const {
    const cpu::RelationSizes sizes{sparsity().rows(),     sparsity().size(),
                                   sparsity().tap_count,  operands[0].shape(-1),
                                   operands[1].shape(-1), groups_};
    return cpu::relation_scratch_bytes(sizes, outer, out);
  }

  // The channels of one group of that operand.
  int group_channels(const Arrays& operands, int operand) const {
    const int channels = operands[operand].shape(-1);
    if (groups_ < 1 || channels % groups_ != 0) {
      fail(
          name(), "groups must be positive and divide the ", channels, " channels of ",
          parameters()[operand].name, " but is ", groups_, ".");
    }
    return channels / groups_;
  }

  // Transposes each group's matrix: (..., c_in / groups, c_out) to (..., c_out / groups, c_in).
  array transposed(const array& weights) {
    if (groups_ == 1) return mx::swapaxes(weights, -1, -2, stream());
    const array blocks =
        mx::unflatten(weights, -1, {groups_, weights.shape(-1) / groups_}, stream());
    return mx::flatten(mx::swapaxes(blocks, -1, -3, stream()), -2, -1, stream());
  }

  const int groups_;
};

class RelationMatmul : public RelationProduct {
 public:
  using RelationProduct::RelationProduct;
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
    expect(operands, kWeights, -2, group_channels(operands, kX), "input channels");
    group_channels(operands, kWeights);
    if (operands.size() > kBias) expect(operands, kBias, -1, channels, "channels");
    return {sparsity().rows(), channels};
  }

  Kernel kernel() const override {
    return [groups = groups_](const Launch& in, const cpu::Result& out) {
      cpu::relation_matmul(in.by_row, in[kX], in[kWeights], in[kBias], groups, out);
    };
  }

  double scratch_bytes(const Arrays& operands, const cpu::Result& out) const override {
    return scratch_for(operands, out, false);
  }

  void launch_on_gpu(const metal::Job& job) const override { metal::relation_matmul(job, groups_); }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    const auto bias = operands.size() > kBias ? std::optional(operands[kBias]) : std::nullopt;
    return relation_matmul(sparsity, operands[kX], operands[kWeights], bias, groups_, stream());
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
      if (g.ndim() == 2 && g.dtype() != mx::complex64) {
        const array total = row_of_sums(channel_sums({g}, stream()), 0, stream());
        return mx::astype(total, g.dtype(), stream());
      }
      return mx::squeeze(precise_sum(g, {static_cast<int>(g.ndim()) - 2}, stream()), -2, stream());
    }
    if (operand == kWeights) {
      return relation_outer(sparsity, conjugate(operands[kX]), g, groups_, stream());
    }
    const array adjoint = transposed(conjugate(operands[kWeights]));
    return relation_matmul(sparsity.transpose(), g, adjoint, std::nullopt, groups_, stream());
  }
};

class RelationOuter : public RelationProduct {
 public:
  using RelationProduct::RelationProduct;
  DEFINE_NAME(relation_outer)

 protected:
  std::span<const Parameter> parameters() const override {
    static constexpr Parameter kParameters[] = {{"a", 2}, {"b", 2}};
    return kParameters;
  }

  mx::Shape core_shape(const Arrays& operands) const override {
    expect(operands, 0, -2, sparsity().columns(), "rows");
    expect(operands, 1, -2, sparsity().rows(), "rows");
    group_channels(operands, 1);
    return {sparsity().tap_count, group_channels(operands, 0), operands[1].shape(-1)};
  }

  Kernel kernel() const override {
    return [groups = groups_](const Launch& in, const cpu::Result& out) {
      cpu::relation_outer(in.by_row, in[0], in[1], groups, out);
    };
  }

  double scratch_bytes(const Arrays& operands, const cpu::Result& out) const override {
    return scratch_for(operands, out, true);
  }

  void launch_on_gpu(const metal::Job& job) const override { metal::relation_outer(job, groups_); }

  array apply(const Sparsity& sparsity, const Arrays& operands) override {
    return relation_outer(sparsity, operands[0], operands[1], groups_, stream());
  }

  // For S[t] = sum of a[i]^T b[o] over pairs (o, i, t):
  // da[i] = sum of conj(b[o]) G[t]^T, and db[o] = sum of conj(a[i]) G[t].
  array cotangent_of(
      const Sparsity& sparsity, const Arrays& operands, int operand, const array& g) override {
    const array other = conjugate(operands[1 - operand]);
    if (operand == 1) return relation_matmul(sparsity, other, g, std::nullopt, groups_, stream());
    return relation_matmul(
        sparsity.transpose(), other, transposed(g), std::nullopt, groups_, stream());
  }
};

}  // namespace

array relation_matmul(
    const Sparsity& sparsity, const array& x, const array& weights,
    const std::optional<array>& bias, int groups, mx::StreamOrDevice asked) {
  const Arrays operands = bias ? Arrays{x, weights, *bias} : Arrays{x, weights};
  const mx::Stream stream = product_stream("relation_matmul", operands, asked);
  return Product::make(std::make_shared<RelationMatmul>(stream, sparsity, true, groups), operands);
}

array relation_outer(
    const Sparsity& sparsity, const array& a, const array& b, int groups,
    mx::StreamOrDevice asked) {
  const mx::Stream stream = product_stream("relation_outer", {a, b}, asked);
  // The GPU takes the entries as they are stored.
  return Product::make(
      std::make_shared<RelationOuter>(stream, sparsity, !metal::is_gpu(stream), groups), {a, b});
}

}  // namespace sparse
