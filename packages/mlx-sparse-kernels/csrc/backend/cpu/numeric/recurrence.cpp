#include "backend/cpu/numeric/recurrence.h"

#include <cstring>

#include "backend/cpu/numeric/recurrence_scalars.h"
#include "backend/cpu/runtime/column_kernels.h"
#include "backend/cpu/runtime/thread_pool.h"

namespace sparse::cpu {
namespace {

using recurrence::Instruction;
using recurrence::Opcode;
using recurrence::Stage;

// The elements of one task. It is fixed, so that no sum depends on the number of threads.
constexpr int64_t kPiece = 2048, kLeastPieceRows = 32;

template <class T>
class Interpreter {
 public:
  Interpreter(RecurrenceWork given, const PlanProduct& plan_product, Scratch& scratch)
      : work_(std::move(given)),
        program_(*work_.program),
        kernels_(vector_kernels<ColumnKernels>(work_.type)),
        members_(count_of(work_.batch)),
        columns_(work_.registers.extent(-1)),
        register_count_(work_.registers.extent(-2)),
        piece_rows_(std::max(kLeastPieceRows, kPiece / columns_)),
        vectors_(work_.inputs),
        bases_(work_.bases.size()) {
    for (int i = program_.inputs; i < program_.vector_count(); ++i) {
      const int output = i - program_.inputs;
      const double bytes = 1.0 * members_ * work_.rows[i] * columns_ * sizeof(T);
      char* const data = output < program_.outputs ? work_.outputs[output] : scratch.take(bytes);
      vectors_.push_back(row_major(data, work_.rows[i]));
    }
    int64_t most_rows = 0, most_sums = 0;
    for (const auto* stages : {&program_.once, &program_.repeated}) {
      for (const Stage& stage : *stages) {
        int64_t sums = 0;
        for (const Instruction& in : stage.vectors) {
          most_rows = std::max<int64_t>(most_rows, work_.rows[in.b]);
          sums += in.opcode == Opcode::project ? most_vectors(in) : in.is_reduction();
          if (in.uses_basis() || in.opcode == Opcode::append) bases_[in.a].rows = work_.rows[in.b];
          if (in.opcode == Opcode::product) add_product(in, plan_product);
        }
        most_sums = std::max(most_sums, sums);
      }
    }
    const int64_t tasks = members_ * ceil_div(most_rows, piece_rows_);
    most_threads_ = std::clamp<int64_t>(tasks, 1, thread_count());
    partials_ =
        reinterpret_cast<double*>(scratch.take(1.0 * tasks * most_sums * reals() * sizeof(double)));
    buffers_ = scratch.take_pieces(
        (2.0 * std::min(piece_rows_, most_rows) + 2) * columns_ * sizeof(T), most_threads_);
  }

  void run() {
    for (int64_t member = 0; member < members_; ++member) {
      std::memcpy(
          registers(member, 0), work_.registers.member(work_.batch, member),
          register_count_ * columns_ * sizeof(T));
    }
    for (const Operand& vector : vectors_) add_starts(vector, 0, starts_);
    for (size_t i = 0; i < bases_.size(); ++i) {
      for (const Operand& block : work_.bases[i]) {
        for (int64_t row = 0; bases_[i].rows > 0 && row < block.extent(-2); row += bases_[i].rows) {
          add_starts(block, row, bases_[i].starts);
        }
      }
    }
    for (const Stage& stage : program_.once) run_stage(stage);
    for (int step = 0; step < work_.repeats && goes_on(); ++step) {
      for (const Stage& stage : program_.repeated) run_stage(stage);
    }
  }

 private:
  struct Basis {
    int64_t rows = 0, appended = 0;
    std::vector<T*> starts;  // of each vector, for each member
  };

  int64_t reals() const { return columns_ * (std::is_floating_point_v<T> ? 1 : 2); }

  Operand row_major(char* data, int64_t rows) const {
    Extents shape = work_.batch, strides(shape.size() + 2, 1);
    shape.insert(shape.end(), {rows, columns_});
    for (size_t axis = shape.size() - 1; axis > 0; --axis) {
      strides[axis - 1] = strides[axis] * shape[axis];
    }
    // An empty output has no memory, and kernels compute its addresses too.
    return {data ? data : work_.new_registers, sizeof(T), shape, strides, 2};
  }

  int64_t most_vectors(const Instruction& in) const {
    int64_t rows = 0;
    for (const Operand& block : work_.bases[in.a]) rows += block.extent(-2);
    for (const Stage& stage : program_.repeated) {
      for (const Instruction& other : stage.vectors) {
        if (other.opcode == Opcode::append && other.a == in.a) rows += work_.rows[other.to];
      }
    }
    return std::min<int64_t>(in.c, rows / std::max(work_.rows[in.b], 1));
  }

  // Each product has a result of its own, by which it is found.
  void add_product(const Instruction& in, const PlanProduct& plan) {
    products_.resize(vectors_.size());
    char* const out = const_cast<char*>(vectors_[in.to].data);
    const Result result{kernels(work_.type), work_.batch, out, work_.type};
    products_[in.to] = work_.rows[in.to] == 0 ? Task([] {}) : plan(in.a, vectors_[in.b], result);
  }

  void add_starts(const Operand& vector, int64_t row, std::vector<T*>& starts) const {
    for (int64_t member = 0; member < members_; ++member) {
      const char* start = vector.extent(-2) > 0 ? vector.member(work_.batch, member) : vector.data;
      starts.push_back(reinterpret_cast<T*>(const_cast<char*>(start)) + row * columns_);
    }
  }

  T* registers(int64_t member, int64_t index) const {
    if (index < 0) return nullptr;
    return reinterpret_cast<T*>(work_.new_registers) +
           (member * register_count_ + index) * columns_;
  }

  bool goes_on() const {
    if (program_.condition < 0) return true;
    for (int64_t member = 0; member < members_; ++member) {
      const T* flags = registers(member, program_.condition);
      if (std::any_of(flags, flags + columns_, [](T flag) { return flag != T{}; })) return true;
    }
    return false;
  }

  int64_t basis_size(const Instruction& in) const {
    return std::min<int64_t>(in.c, bases_[in.a].starts.size() / members_);
  }

  int64_t sums_of(const Instruction& in) const {
    return in.opcode == Opcode::project ? basis_size(in) : in.is_reduction();
  }

  void run_stage(const Stage& stage) {
    if (!stage.vectors.empty()) {
      const Instruction& first = stage.vectors[0];
      if (first.opcode == Opcode::product) return products_[first.to]();
      if (first.opcode == Opcode::append) {
        Basis& basis = bases_[first.a];
        add_starts(vectors_[first.to], basis.appended++ * basis.rows, basis.starts);
      }
      run_vectors(stage);
    }
    if (stage.scalars.empty()) return;
    const auto run_columns = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        T* const column = registers(i / columns_, 0) + i % columns_;
        run_scalars(stage.scalars, column, columns_, register_count_, program_.triangle);
      }
    };
    if (members_ * columns_ == 1) return run_columns(0, 1);
    parallel_ranges(members_ * columns_, 8.0 * stage.scalars.size(), run_columns);
  }

  void run_vectors(const Stage& stage) {
    int64_t rows = 0, sums = 0, terms = 0;
    for (const Instruction& in : stage.vectors) {
      rows = std::max<int64_t>(rows, work_.rows[in.b]);
      sums += sums_of(in);
      terms += in.uses_basis() ? basis_size(in) : 2;
    }
    const int64_t pieces = ceil_div(rows, piece_rows_), stride = sums * reals();
    const int threads =
        std::min(most_threads_, threads_for(0.5 * members_ * rows * columns_ * terms));
    const auto body = [&](int64_t task, int worker) {
      run_piece(
          stage, task / pieces, task % pieces * piece_rows_, partials_ + task * stride,
          reinterpret_cast<T*>(buffers_[worker]));
    };
    parallel_for(members_ * pieces, threads, std::ref(body));

    using Part = decltype(std::real(T{}));
    for (int64_t member = 0; sums > 0 && member < members_; ++member) {
      double* total = partials_ + member * pieces * stride;
      for (int64_t piece = 1; piece < pieces; ++piece) {
        for (int64_t i = 0; i < stride; ++i) total[i] += total[piece * stride + i];
      }
      for (const Instruction& in : stage.vectors) {
        if (!in.is_reduction()) continue;
        Part* const out = reinterpret_cast<Part*>(registers(member, in.to));
        for (int64_t i = 0; i < sums_of(in) * reals(); ++i) out[i] = pieces > 0 ? *total++ : 0;
      }
    }
  }

  // `buffer` has room for two pieces and two rows.
  void run_piece(const Stage& stage, int64_t member, int64_t first_row, double* sums, T* buffer) {
    const int64_t offset = first_row * columns_;
    const auto v = [&](int index) { return starts_[index * members_ + member] + offset; };
    const auto term = [&](int factor, int index) {
      return ColumnTerm{registers(member, factor), index < 0 ? nullptr : v(index)};
    };
    for (const Instruction& in : stage.vectors) {
      const int64_t rows = std::min(piece_rows_, work_.rows[in.b] - first_row);
      const auto from_basis = [&](int64_t i) {
        return bases_[in.a].starts[i * members_ + member] + offset;
      };
      const auto scaled = [&](int factor, int index, T* room) -> const T* {
        if (factor < 0) return v(index);
        const ColumnTerm one = term(factor, index);
        kernels_.combine(&one, 1, rows, columns_, room);
        return room;
      };
      if (rows <= 0) {
        std::fill_n(sums, sums_of(in) * reals(), 0);
      } else if (in.opcode == Opcode::combine) {
        const ColumnTerm terms[] = {term(in.a, in.b), term(in.c, in.d), term(in.e, in.f)};
        kernels_.combine(terms, 1 + (in.d >= 0) + (in.f >= 0), rows, columns_, v(in.to));
      } else if (in.opcode == Opcode::multiply) {
        kernels_.multiply(v(in.b), v(in.d), rows * columns_, v(in.to));
      } else if (in.opcode == Opcode::inner) {
        const T* const left = scaled(in.a, in.b, buffer);
        const bool square = in.a == in.c && in.b == in.d;
        const T* const right = square ? left : scaled(in.c, in.d, buffer + rows * columns_);
        kernels_.inner(left, right, rows, columns_, sums);
      } else if (in.opcode == Opcode::abs_sum) {
        kernels_.abs_sum(v(in.b), rows, columns_, sums);
      } else if (in.opcode == Opcode::project) {
        for (int64_t i = 0, count = basis_size(in); i < count; ++i) {
          kernels_.inner(from_basis(i), v(in.b), rows, columns_, sums + i * reals());
        }
      } else if (in.opcode == Opcode::subtract) {
        ColumnTerm terms[ColumnKernels::kMostTerms] = {term(-1, in.b)};
        const int64_t count = basis_size(in);
        for (int64_t i = 0; i == 0 || i < count; i += 2) {
          const int64_t taken = std::min<int64_t>(2, count - i);
          const T* const factors = registers(member, in.e + i);
          for (int64_t j = 0; j < taken * columns_; ++j) buffer[j] = -factors[j];
          for (int t = 0; t < taken; ++t) terms[1 + t] = {buffer + t * columns_, from_basis(i + t)};
          kernels_.combine(terms, 1 + taken, rows, columns_, v(in.to));
          terms[0] = term(-1, in.to);
        }
      } else {
        const int64_t last = bases_[in.a].starts.size() / members_ - 1;
        std::memcpy(from_basis(last), v(in.b), rows * columns_ * sizeof(T));
      }
      sums += sums_of(in) * reals();
    }
  }

  const RecurrenceWork work_;
  const recurrence::Program& program_;
  const ColumnKernels& kernels_;
  const int64_t members_, columns_, register_count_, piece_rows_;
  std::vector<Operand> vectors_;
  std::vector<T*> starts_;  // of each vector, for each member
  std::vector<Basis> bases_;
  std::vector<Task> products_;
  int most_threads_;
  double* partials_;
  Pieces buffers_;
};

template <class T>
Task interpret(RecurrenceWork work, const PlanProduct& plan_product, Scratch& scratch) {
  const auto interpreter = std::make_shared<Interpreter<T>>(std::move(work), plan_product, scratch);
  return [interpreter] { interpreter->run(); };
}

}  // namespace

Task run_recurrence(RecurrenceWork work, const PlanProduct& plan_product, Scratch& scratch) {
  const auto plan = work.type == ValueType::complex64 ? interpret<std::complex<float>>
                    : work.type == ValueType::float64 ? interpret<double>
                                                      : interpret<float>;
  return plan(std::move(work), plan_product, scratch);
}

}  // namespace sparse::cpu
