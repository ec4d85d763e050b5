// factor, and the primitives that use its result: solve and determinant.
#include <cstring>
#include <mutex>
#include <numeric>
#include <unordered_map>

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/batch.h"
#include "ops/batched.h"
#include "ops/operations.h"
#include "ops/solvers.h"
#include "ops/structure.h"
#include "ops/tracing.h"

namespace sparse {
namespace {

using SharedBatch = std::shared_ptr<direct::Batch>;

// The inputs of solve and determinant.
enum Input { kOwner, kMembers, kValues, kRight };

// The factors that each live buffer owns. They are found by its address and not through its bytes,
// so that a copy of the array, or a write to it, can give NaN but never a wild pointer.
struct Owners {
  std::mutex mutex;
  std::unordered_map<const void*, SharedBatch> batches;
};
Owners& owners = *new Owners;

// More than one, or mx.compile would take the array for a scalar and merge it with its equals.
constexpr int kOwnerWords = 2;

void give_ownership(array& owner, SharedBatch batch) {
  auto memory = std::make_shared<mx::allocator::Data>(checked_malloc("factor", owner.nbytes()));
  void* address = std::memset(memory->buffer().raw_ptr(), 0, owner.nbytes());
  owner.set_data({memory->buffer(), [memory, address](mx::allocator::Buffer) {
                    std::lock_guard lock(owners.mutex);
                    owners.batches.erase(address);
                  }});
  std::lock_guard lock(owners.mutex);
  owners.batches[address] = std::move(batch);
}

SharedBatch owned_by(const array& owner) {
  std::lock_guard lock(owners.mutex);
  const auto found = owners.batches.find(data_of<const void>(owner));
  if (found != owners.batches.end()) return found->second;
  return std::make_shared<direct::Batch>(nullptr, 0, false);
}

class Factor : public Batched {
 public:
  Factor(mx::Stream stream, System system, direct::Method method)
      : Batched(stream, {1}), system_(std::move(system)), method_(method) {}
  DEFINE_NAME(factor)

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    if (inputs[0].ndim() == 0 || inputs[0].shape(-1) != system_.sparsity.size()) {
      fail(
          name(), "values must have ", system_.sparsity.size(), " entries but has shape ",
          describe(inputs[0].shape()), ".");
    }
    return {{kOwnerWords}, result_shape(inputs), result_shape(inputs, {direct::kReportFields})};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    const int64_t count = outputs[1].size();
    const mx::Dtype dtype = inputs[0].dtype();
    auto batch = std::make_shared<direct::Batch>(system_.analysis, count, dtype == mx::complex64);
    give_ownership(outputs[0], batch);
    allocate_output(outputs[1]);
    allocate_output(outputs[2]);
    // No size foretells the fill, so the report says when memory ran out.
    dispatch_as(
        dtype, outputs, 0,
        [batch, count, method = method_, values = operand(inputs, 0), shape = batch_of(inputs),
         members = data_of<int32_t>(outputs[1]),
         report = data_of<int64_t>(outputs[2])]<class T>(T) {
          std::iota(members, members + count, 0);
          batch->factor<T>(method, values, shape, report);
        });
  }

  bool is_equivalent(const mx::Primitive& other) const override {
    const auto& theirs = static_cast<const Factor&>(other);
    return system_.analysis == theirs.system_.analysis && method_ == theirs.method_;
  }

 protected:
  Arrays apply(const Arrays& inputs) override {
    return factor(system_, method_, inputs[0], stream());
  }
  bool is_shared(size_t output) const override { return output == kOwner; }

 private:
  System system_;
  direct::Method method_;
};

// A primitive on factors, which differentiates through the values that they were made from.
class FactorUser : public Batched {
 public:
  FactorUser(mx::Stream stream, std::vector<int> core_ranks, Sparsity sparsity, bool variant)
      : Batched(stream, std::move(core_ranks)), sparsity_(std::move(sparsity)), variant_(variant) {}

  bool is_equivalent(const mx::Primitive& other) const override {
    return variant_ == static_cast<const FactorUser&>(other).variant_;
  }

 protected:
  array solve_with(const Arrays& inputs, const array& b, bool transposed) {
    return solve(
        sparsity_, inputs[kOwner], inputs[kMembers], inputs[kValues], b, transposed, stream());
  }
  array conjugate(const array& a) { return mx::conjugate(a, stream()); }

  Sparsity sparsity_;
  bool variant_;
};

class Solve : public FactorUser {
 public:
  Solve(mx::Stream stream, Sparsity sparsity, bool transposed)
      : FactorUser(stream, {1, 0, 1, 2}, std::move(sparsity), transposed) {}
  DEFINE_NAME(solve)

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    const array& b = inputs[kRight];
    if (b.ndim() < 2 || b.shape(-2) != sparsity_.rows()) {
      fail(
          name(), "b must have ", sparsity_.rows(), " rows but has shape ", describe(b.shape()),
          ".");
    }
    return {result_shape(inputs, {b.shape(-2), b.shape(-1)})};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    allocate_output(outputs[0]);
    if (outputs[0].size() == 0) return;
    // Each thread has a block of columns, and the back end and the refinement have a few more.
    const array& x = outputs[0];
    const double columns =
        std::min<double>(x.size() / x.shape(-2), direct::kBlock * cpu::thread_count());
    dispatch_as(
        x.dtype(), outputs, (3 * columns + 3) * x.shape(-2) * wide_size(x.dtype()),
        [batch = owned_by(inputs[kOwner]), members = operand(inputs, kMembers),
         b = operand(inputs, kRight), shape = batch_of(inputs), transposed = transposed(),
         out = data_of<void>(outputs[0])]<class T>(T) {
          batch->solve(members, b, shape, transposed, static_cast<T*>(out));
        });
  }

  // From A x = b: A dx = db - dA x.
  Arrays jvp(
      const Arrays& primals, const Arrays& tangents, const std::vector<int>& argnums) override {
    std::optional<array> change;
    for (size_t i = 0; i < argnums.size(); ++i) {
      array term = tangents[i];
      if (argnums[i] == kValues) {
        term = mx::negative(spmm(matrix(), term, apply(primals)[0], stream()), stream());
      }
      change = change ? mx::add(*change, term, stream()) : term;
    }
    return {solve_with(primals, *change, transposed())};
  }

  // With A^H y = g: db = y, and dA = -y x^H at the stored positions.
  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>& argnums,
      const Arrays& outputs) override {
    const array y = conjugate(solve_with(primals, conjugate(cotangents[0]), !transposed()));
    Arrays results;
    for (int argnum : argnums) {
      const array full =
          argnum == kRight
              ? y
              : sddmm(matrix(), mx::negative(y, stream()), conjugate(outputs[0]), stream());
      results.push_back(sum_like(full, primals[argnum], stream()));
    }
    return results;
  }

 protected:
  Arrays apply(const Arrays& inputs) override {
    return {solve_with(inputs, inputs[kRight], transposed())};
  }

 private:
  bool transposed() const { return variant_; }
  Sparsity matrix() const { return transposed() ? sparsity_.transpose() : sparsity_; }
};

class Determinant : public FactorUser {
 public:
  Determinant(mx::Stream stream, Sparsity sparsity, bool give_sign)
      : FactorUser(stream, {1, 0, 1}, std::move(sparsity), give_sign) {}
  DEFINE_NAME(determinant)

  std::vector<mx::Shape> output_shapes(const Arrays& inputs) override {
    return {result_shape(inputs)};
  }

  void eval_cpu(const Arrays& inputs, Arrays& outputs) override {
    allocate_output(outputs[0]);
    const mx::Dtype dtype = outputs[0].dtype();
    dispatch_as(
        dtype, outputs, 3 * wide_size(dtype) * sparsity_.rows(),
        [batch = owned_by(inputs[kOwner]), members = operand(inputs, kMembers),
         shape = batch_of(inputs), give_sign = variant_, out = data_of<void>(outputs[0])]<class T>(
            T) { batch->determinant(members, shape, give_sign, static_cast<T*>(out)); });
  }

  // d log det A = trace(A^-1 dA). The sign is cut from the values, so it never gets here.
  Arrays jvp(const Arrays& primals, const Arrays& tangents, const std::vector<int>&) override {
    const array terms = mx::multiply(sampled_inverse(primals), tangents[0], stream());
    return {mx::sum(terms, -1, false, stream())};
  }

  Arrays vjp(
      const Arrays& primals, const Arrays& cotangents, const std::vector<int>&,
      const Arrays&) override {
    const array g = mx::expand_dims(cotangents[0], -1, stream());
    const array full = mx::multiply(conjugate(sampled_inverse(primals)), g, stream());
    return {sum_like(full, primals[kValues], stream())};
  }

 protected:
  Arrays apply(const Arrays& inputs) override {
    return {determinant(
        sparsity_, inputs[kOwner], inputs[kMembers], inputs[kValues], variant_, stream())};
  }

 private:
  // A^-T at the stored positions, from a few columns of the inverse at a time.
  array sampled_inverse(const Arrays& inputs) {
    constexpr int kColumns = 64;
    const int n = sparsity_.rows();
    array total = mx::zeros_like(inputs[kValues], stream());
    const array rows = mx::expand_dims(mx::arange(n, stream()), 1, stream());
    for (int64_t first = 0; first < n; first += kColumns) {
      const int last = std::min<int64_t>(n, first + kColumns);
      const array columns = mx::arange(static_cast<int>(first), last, stream());
      const array unit = mx::astype(mx::equal(rows, columns, stream()), total.dtype(), stream());
      const array part = sddmm(sparsity_, unit, solve_with(inputs, unit, false), stream());
      total = mx::add(total, part, stream());
    }
    return total;
  }
};

}  // namespace

System::System(const Sparsity& pattern, int32_t top_rows, const direct::Backends& backends)
    : sparsity(pattern) {
  const Arrays sorted = group_entries(*pattern.pattern, !pattern.transposed, true, mx::Device::cpu);
  settle(sorted);
  const auto part = [&](int i) { return data_of<const int32_t>(sorted[i]); };
  analysis = std::make_shared<direct::Analysis>(
      cpu::Compressed{part(0), part(1), part(2), pattern.columns(), pattern.rows()}, top_rows,
      backends);
}

Arrays factor(
    const System& system, direct::Method method, const array& values,
    mx::StreamOrDevice stream_or_device) {
  const mx::Stream stream = cpu_stream(stream_or_device);
  const array wide = mx::astype(mx::stop_gradient(values, stream), solver_type({values}), stream);
  const Arrays inputs{mx::contiguous(wide, false, stream)};
  const auto primitive = std::make_shared<Factor>(stream, system, method);
  return array::make_arrays(
      primitive->output_shapes(inputs), {mx::uint32, mx::int32, mx::int64}, primitive, inputs);
}

array solve(
    const Sparsity& sparsity, const array& owner, const array& members, const array& values,
    const array& b, bool transposed, mx::StreamOrDevice stream_or_device) {
  const mx::Stream stream = cpu_stream(stream_or_device);
  if (b.dtype() == mx::complex64 && values.dtype() != mx::complex64) {
    const auto part = [&](const array& right) {
      const array x = solve(sparsity, owner, members, values, right, transposed, stream);
      return mx::astype(x, mx::complex64, stream);
    };
    const array i(mx::complex64_t{0, 1});
    return mx::add(
        part(mx::real(b, stream)), mx::multiply(i, part(mx::imag(b, stream)), stream), stream);
  }
  const mx::Dtype dtype =
      values.dtype() == mx::complex64 ? mx::complex64 : solver_type({values, b});
  return make_result(
      std::make_shared<Solve>(stream, sparsity, transposed), dtype,
      {owner, members, mx::astype(values, dtype, stream), mx::astype(b, dtype, stream)});
}

array determinant(
    const Sparsity& sparsity, const array& owner, const array& members, const array& values,
    bool give_sign, mx::StreamOrDevice stream_or_device) {
  const mx::Stream stream = cpu_stream(stream_or_device);
  const array wide = mx::astype(values, solver_type({values}), stream);
  return make_result(
      std::make_shared<Determinant>(stream, sparsity, give_sign), wide.dtype(),
      {owner, members, give_sign ? mx::stop_gradient(wide, stream) : wide});
}

}  // namespace sparse
