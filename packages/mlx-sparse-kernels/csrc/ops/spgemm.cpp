// masked_spgemm, which is its own derivative.
//
// Its terms are the triangles (i, k, j) with A[i, k], B[k, j] and the mask at (i, j). A kernel
// finds them by pairing the entries that share one of the three indices, the pivot. The derivatives
// have the same triangles and keep the same pivot, so each costs what the product did.
#include "backend/metal/placement.h"
#include "ops/operations.h"
#include "ops/product.h"

namespace sparse {
namespace {

enum class Pivot { row, inner, column };

array masked_spgemm(
    Sparsity mask, const Sparsity& left, const array& a, const Sparsity& right, const array& b,
    Pivot pivot, mx::Stream stream);

// Its sparsity is the mask. The factors are A and, with the inner pivot, B; with the column pivot,
// the transpose of B.
class MaskedSpgemm : public Product {
 public:
  MaskedSpgemm(mx::Stream stream, Sparsity mask, bool by_dots)
      : Product(stream, std::move(mask), !metal::is_gpu(stream)), by_dots_(by_dots) {}
  DEFINE_NAME(masked_spgemm)

  bool is_equivalent(const mx::Primitive& other) const override {
    return Product::is_equivalent(other) &&
           by_dots_ == static_cast<const MaskedSpgemm&>(other).by_dots_;
  }

 protected:
  std::span<const Parameter> parameters() const override {
    static constexpr Parameter kParameters[] = {{"a", 1}, {"b", 1}};
    return kParameters;
  }

  mx::Shape core_shape(const Arrays& operands) const override {
    for (int i : {0, 1}) expect(operands, i, -1, sparsity().factors[i].size(), "entries");
    return {sparsity().size()};
  }

  Kernel kernel() const override {
    return [by_dots = by_dots_](const Launch& in, const cpu::Result& out) {
      cpu::masked_spgemm(
          in.by_row.pattern, in.entries.size, in.factors[0], in[0], in.factors[1], in[1], by_dots,
          out);
    };
  }

  double scratch_bytes(const Arrays&, const cpu::Result& out) const override {
    const auto units = [](const Sparsity& s) { return 1.0 * s.rows() + s.size(); };
    const Sparsity &right = sparsity().factors[1],
                   &paired = by_dots_ ? sparsity() : sparsity().factors[0];
    const double work = units(sparsity()) + units(paired) * right.size() / (right.rows() + 1.0);
    return cpu::masked_spgemm_scratch_bytes(right.columns(), right.size(), work, out);
  }

  void launch_on_gpu(const metal::Job& job) const override { metal::masked_spgemm(job); }

  array apply(const Sparsity& mask, const Arrays& operands) override {
    const Pivot pivot = by_dots_ ? Pivot::column : Pivot::inner;
    return masked_spgemm(
        mask, mask.factors[0], operands[0], right_of(mask), operands[1], pivot, stream());
  }

  // For C = A B on the mask: dA = G B^H on A's pattern, and dB = A^H G on B's.
  array cotangent_of(
      const Sparsity& mask, const Arrays& operands, int operand, const array& g) override {
    const Sparsity &left = mask.factors[0], right = right_of(mask);
    if (operand == 0) {
      const Pivot pivot = by_dots_ ? Pivot::inner : Pivot::column;
      return masked_spgemm(
          left, mask, g, right.transpose(), conjugate(operands[1]), pivot, stream());
    }
    const Pivot pivot = by_dots_ ? Pivot::column : Pivot::row;
    return masked_spgemm(right, left.transpose(), conjugate(operands[0]), mask, g, pivot, stream());
  }

 private:
  Sparsity right_of(const Sparsity& mask) const {
    return by_dots_ ? mask.factors[1].transpose() : mask.factors[1];
  }

  bool by_dots_;
};

array masked_spgemm(
    Sparsity mask, const Sparsity& left, const array& a, const Sparsity& right, const array& b,
    Pivot pivot, mx::Stream stream) {
  // A GPU takes each entry of the mask as the dot product of two sorted rows, whatever the pivot.
  const bool on_gpu = metal::is_gpu(stream);
  if (pivot == Pivot::row && !on_gpu) {
    return masked_spgemm(
        mask.transpose(), right.transpose(), b, left.transpose(), a, Pivot::column, stream);
  }
  const bool by_dots = on_gpu || pivot == Pivot::column;
  mask.factors = {{left.pattern, left.transposed}, {right.pattern, right.transposed != by_dots}};
  for (Sparsity& factor : mask.factors) factor.sorted = on_gpu;
  return Product::make(std::make_shared<MaskedSpgemm>(stream, std::move(mask), by_dots), {a, b});
}

}  // namespace

array masked_spgemm(
    const Sparsity& mask, const Sparsity& left, const array& a, const Sparsity& right,
    const array& b, mx::StreamOrDevice stream) {
  if (left.columns() != right.rows() || mask.rows() != left.rows() ||
      mask.columns() != right.columns()) {
    const auto shape = [](const Sparsity& s) { return describe({s.rows(), s.columns()}); };
    fail(
        "masked_spgemm", "the patterns must have shapes (m, n), (m, k) and (k, n) but have ",
        shape(mask), ", ", shape(left), " and ", shape(right), ".");
  }
  return masked_spgemm(
      mask, left, a, right, b, Pivot::inner, product_stream("masked_spgemm", {a, b}, stream));
}

}  // namespace sparse
