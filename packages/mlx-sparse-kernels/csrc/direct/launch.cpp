// The CPU kernels of the operations that this folder serves. Its only file that knows MLX.
#include "backend/cpu/launch.h"

#include <numeric>
#include <unordered_map>

#include "direct/batch.h"
#include "direct/incomplete/no_fill.h"
#include "ops/factor.h"
#include "ops/incomplete_lu.h"

namespace sparse::direct {
namespace {

using cpu::KernelFor, cpu::Launch, cpu::Task, cpu::with_solver_type;

// The factors that each live buffer owns. They are found by its address and not through its bytes,
// so that a copy of the array, or a write to it, can give NaN but never a wild pointer.
struct Owners {
  std::mutex mutex;
  std::unordered_map<const void*, std::shared_ptr<Batch>> batches;
};
Owners& owners = *new Owners;

void give_ownership(array& owner, std::shared_ptr<Batch> batch) {
  auto memory = std::make_shared<mx::allocator::Data>(checked_malloc("factor", owner.nbytes()));
  char* const address = static_cast<char*>(memory->buffer().raw_ptr());
  std::fill_n(address, owner.nbytes(), 0);
  owner.set_data({memory->buffer(), [memory, address](mx::allocator::Buffer) {
                    std::lock_guard lock(owners.mutex);
                    owners.batches.erase(address);
                  }});
  std::lock_guard lock(owners.mutex);
  owners.batches[address] = std::move(batch);
}

std::shared_ptr<Batch> owned_by(const array& owner) {
  std::lock_guard lock(owners.mutex);
  const auto found = owners.batches.find(data_of<const void>(owner));
  return found != owners.batches.end() ? found->second : std::make_shared<Batch>(nullptr, 0, false);
}

// The task that calls kernel(out). The solvers and their libraries allocate as they run, about
// `numbers` in double precision, so a refusal is sought now. A later one gives NaN, as MLX can lose
// an exception on the stream's thread, or hang.
template <class Kernel>
Task plan_allocating(Launch& in, double numbers, Kernel kernel) {
  const array& out = in.call.outputs[0];
  require_memory(in.call.name(), numbers * (out.dtype() == mx::complex64 ? 16 : 8));
  return with_solver_type(out.dtype(), [&]<class T>(T) {
    return [kernel, to = in.output<T>(), size = out.size()] {
      try {
        kernel(to);
      } catch (const std::bad_alloc&) {
        std::fill_n(to, size, T(NAN));
      }
    };
  });
}

// No size foretells the fill, so the report says when memory ran out.
const KernelFor<Factor> factor_kernel([](const Factor& op, Launch& in) {
  const int64_t count = in.call.outputs[1].size();
  const mx::Dtype dtype = in.call[0].dtype();
  const auto batch =
      std::make_shared<Batch>(op.analysis, count, op.paired || dtype == mx::complex64);
  give_ownership(in.call.outputs[0], batch);
  cpu::Operand values = in.operand(0);
  values.shape.back() = in.call.patterns[0].size();
  const auto plan = [&]<class T>(T) {
    return [=, method = op.method, shape = in.batch(), members = in.output(1),
            report = in.output<int64_t>(2)] {
      std::iota(members, members + count, 0);
      batch->factor<T>(method, values, shape, report);
    };
  };
  return op.paired ? Task(plan(Complex{})) : with_solver_type(dtype, plan);
});

// Solves the real form of a complex system, whose transpose is the form of the adjoint.
void solve_paired(
    const Batch& batch, const cpu::Operand& members, const cpu::Operand& b,
    const cpu::Extents& shape, bool transposed, double* out) {
  const int64_t count = cpu::count_of(shape), n = b.extent(-2) / 2, width = b.extent(-1);
  const int64_t size = n * width, down = b.stride(-2), across = b.stride(-1);
  const double sign = transposed ? -1 : 1;
  std::vector<Complex> right(count * size), x(count * size);
  for (int64_t index = 0, at = 0; index < count; ++index) {
    const auto* real = reinterpret_cast<const double*>(b.member(shape, index));
    for (int64_t i = 0; i < n; ++i, real += down) {
      for (int64_t j = 0; j < width; ++j) {
        right[at++] = {real[j * across], sign * real[n * down + j * across]};
      }
    }
  }
  batch.solve(members, columns_of(right.data(), shape, n, width), shape, transposed, x.data());
  for (int64_t index = 0; index < count; ++index, out += 2 * size) {
    for (int64_t i = 0; i < size; ++i) {
      out[i] = x[index * size + i].real();
      out[size + i] = sign * x[index * size + i].imag();
    }
  }
}

const KernelFor<Solve> solve_kernel([](const Solve& op, Launch& in) {
  // Each thread has a block of columns, and the back end and the refinement have a few more.
  const array& x = in.call.outputs[0];
  const double columns = std::min<double>(x.size() / x.shape(-2), kBlock * cpu::thread_count());
  return plan_allocating(
      in, (3 * columns + 3) * x.shape(-2),
      [=, batch = owned_by(in.call[op.kOwner]), members = in.operand(op.kMembers, 0),
       b = in.operand(op.kRight, 0), shape = in.batch()]<class T>(T* out) {
        if constexpr (std::is_same_v<T, double>) {
          if (batch->is_complex())
            return solve_paired(*batch, members, b, shape, op.transposed, out);
        }
        batch->solve(members, b, shape, op.transposed, out);
      });
});

const KernelFor<Determinant> determinant_kernel([](const Determinant& op, Launch& in) {
  return plan_allocating(
      in, 3.0 * in.call.patterns[0].rows(),
      [=, batch = owned_by(in.call[op.kOwner]), members = in.operand(op.kMembers, 0),
       shape = in.batch()](auto* out) { batch->determinant(members, shape, op.give_sign, out); });
});

const KernelFor<SampledInverse> inverse_kernel([](const SampledInverse& op, Launch& in) {
  return plan_allocating(
      in, 4.0 * in.call.patterns[0].size(),
      [=, batch = owned_by(in.call[op.kOwner]), members = in.operand(op.kMembers, 0),
       values = in.operand(op.kValues, 0),
       shape = in.batch()](auto* out) { batch->sampled_inverse(members, values, shape, out); });
});

const KernelFor<RoundingError> rounding_kernel([](const RoundingError& op, Launch& in) {
  const bool complex = in.call[op.kValues].dtype() == mx::complex64;
  return plan_allocating(
      in, (complex ? 4.0 : 2.0) * in.call[op.kRight].shape(-2) * cpu::count_of(in.batch()),
      [=, batch = owned_by(in.call[op.kOwner]), members = in.operand(op.kMembers, 0),
       values = in.operand(op.kValues), x = in.operand(op.kRight, 2), shape = in.batch(),
       out = in.output<float>()](auto*) {
        if (!complex)
          return batch->rounding_error<float>(
              members, values, x, shape, op.transposed, op.wanted, out);
        batch->rounding_error<std::complex<float>>(
            members, values, x, shape, op.transposed, op.wanted, out);
      });
});

const KernelFor<IncompleteLu> incomplete_lu_kernel([](const IncompleteLu&, Launch& in) {
  const cpu::Entries a = in.entries();
  const int64_t count = cpu::count_of(in.batch());
  return plan_allocating(
      in, (1.0 * a.size + a.rows) * std::min<int64_t>(count, cpu::thread_count()),
      [=, values = in.operand(0, in.call[0].ndim()).data]<class T>(T* out) {
        incomplete_lu(a, reinterpret_cast<const T*>(values), count, out);
      });
});

}  // namespace
}  // namespace sparse::direct
