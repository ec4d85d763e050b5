// Selected inversion (Takahashi, Fagan and Chin, 1973), from the root down.
//
// Let Z be the inverse, and split a front into some pivots J and the rest R. With the multipliers
// M = L_RJ L_JJ^-1 and N = U_JJ^-1 U_JR:
//   Z_RJ = -Z_RR M,   Z_JR = -N Z_RR,   Z_JJ = (L_JJ D_J U_JJ)^-1 - N Z_RJ.
// Z_RR for all pivots of a front is part of its parent's Z.
#include <atomic>

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/supernodal/factors.h"

namespace sparse::direct {
namespace {

// The most pivots in J, and one more if that keeps a pair together.
constexpr int32_t kInversionBlock = 64;

}  // namespace

template <class T>
class SupernodalFactors<T>::Inverting {
 public:
  Inverting(const SupernodalFactors& factors, T* out) : f_(factors), out_(out) {}

  void run() {
    for (const Node& node : tree_.nodes) {
      if (node.parent >= 0) ++inverses_[node.parent].readers;
    }
    const int threads = cpu::threads_for(tree_.work / 16 + tree_.entries);
    std::vector<Worker> workers(threads + 1);
    workers[0].multiplier = Multiplier(threads);
    traverse(tree_.stages(threads, true), threads, false, true, [&](Run run, int worker) {
      for (int32_t index = run.end; index-- > run.begin;) invert_front(index, workers[worker + 1]);
    });
  }

 private:
  struct Worker {
    Multiplier multiplier{1};
    Buffer<T> scratch;
    Buffer<int32_t> places[2];  // of each label in the current front
  };

  // Z and, in a general form, its transpose. A row of Z belongs to a column of the front.
  struct Inverse {
    Buffer<T> data;
    Indices sources[2];  // for each child's row or column that is no pivot there, its place here
    std::atomic<int32_t> readers{0};
  };

  Block<T> side_of(int32_t index, int side) const {
    const int64_t size = f_.fronts_[index].size;
    return {inverses_[index].data.data() + side * size * size, size};
  }

  void invert_front(int32_t index, Worker& worker) {
    const Node& node = tree_.nodes[index];
    const Front<T>& front = f_.fronts_[index];
    inverses_[index].data.reserve(int64_t{sides_} * front.size * front.size);
    if (node.parent >= 0) copy_from_parent(index);
    const BlockDiagonal<T> d = front.d(f_.form_);
    for (int32_t end = front.pivots; end > 0;) {
      int32_t begin = std::max(0, end - kInversionBlock);
      if (begin > 0 && d.couplings && d.couplings[begin - 1] != T{}) --begin;
      invert_block(index, begin, end, worker);
      end = begin;
    }
    for (int side = 0; side < 2; ++side) {
      int32_t *places = worker.places[side].reserve(f_.a_.size()), next = 0;
      for (; next < front.summed; ++next) places[front.labels_of(side)[next]] = next;
      for (int32_t unknown : tree_.border(node)) places[unknown] = next++;
      for (int32_t c = node.first_child; c >= 0; c = tree_.nodes[c].next_sibling) {
        const Front<T>& child = f_.fronts_[c];
        Indices& sources = inverses_[c].sources[side];
        sources.reserve(child.size - child.pivots);
        for (int32_t i = child.pivots; i < child.summed; ++i) {
          sources.push_back(places[child.labels_of(side)[i]]);
        }
        for (int32_t unknown : tree_.border(tree_.nodes[c])) sources.push_back(places[unknown]);
      }
    }
    write_entries(index, worker);
    if (node.first_child < 0) inverses_[index].data = {};
  }

  void copy_from_parent(int32_t index) {
    const int32_t parent = tree_.nodes[index].parent, pivots = f_.fronts_[index].pivots;
    for (int side = 0; side < sides_; ++side) {
      const Indices& rows = inverses_[index].sources[1 - side];
      const Block<T> from = side_of(parent, side), to = side_of(index, side);
      for (int32_t j = pivots; int32_t source : inverses_[index].sources[side]) {
        const T* column = from.column(source);
        std::ranges::transform(rows, to.column(j++) + pivots, [=](int32_t i) { return column[i]; });
      }
    }
    for (Indices& sources : inverses_[index].sources) sources = Indices();
    if (--inverses_[parent].readers == 0) inverses_[parent].data = {};
  }

  void invert_block(int32_t index, int32_t begin, int32_t end, Worker& worker) {
    const Front<T>& front = f_.fronts_[index];
    const BlockDiagonal<T> d = front.d(f_.form_).from(begin);
    const int32_t count = end - begin, rest = front.size - end, height = count + rest;
    // For each side, -[L_JJ^-1; -M] by columns, and its transpose.
    T* const room = worker.scratch.reserve(int64_t{height} * count * (sides_ + 1));
    const Block<T> columns{room, height};
    Block<T> rows[2];
    for (int side = 0; side < sides_; ++side) {
      const Block<T> lower = front.sides[side].from(begin, begin);
      for (int32_t j = 0; j < count; ++j) {
        T* column = columns.column(j);
        std::fill_n(column, count, T{});
        column[j] = -1;
        kernels_.forward[0](reals(lower.from(j, j)), count - j, count - j, reals(column + j));
      }
      rows[side] = rows[1] = {room + int64_t{height} * count * (side + 1), count};
      transpose(columns, count, count, rows[side], false);
      worker.multiplier.subtract(
          Product<T>{
              columns.from(count, 0),
              lower.from(count, 0),
              rows[side],
              rest,
              count,
              count,
              {},
              false,
              true});
      transpose(columns.from(count, 0), rest, count, rows[side].from(0, count), false);
    }
    for (int side = 0; side < sides_; ++side) {
      const Block<T> z = side_of(index, side).from(begin, begin);
      worker.multiplier.subtract(
          Product<T>{
              z.from(count, 0),
              z.from(count, count),
              rows[side].from(0, count),
              rest,
              count,
              rest,
              {},
              false,
              true});
      const Block<T> mirror = side_of(index, sides_ - 1 - side).from(begin, end);
      transpose(z.from(count, 0), rest, count, mirror, d.hermitian);
    }
    // Z_JJ = -[-U_JJ^-1, N] [D^-1 L_JJ^-1; Z_RJ], whose right factor is written transposed.
    const Block<T> z = side_of(index, 0).from(begin, begin), right{room, count};
    for (int32_t k = 0; k < count; ++k) {
      const T *one = rows[0].column(k), *two = one + count;
      T* to = right.column(k);
      if (!d.couplings || d.couplings[k] == T{}) {
        for (int32_t j = 0; j < count; ++j) to[j] = -one[j] / d.diagonal[k];
        continue;
      }
      const T b = d.couplings[k];
      const PairInverse<T> inverse(d.diagonal[k], b, d.mirror(b), d.diagonal[k + 1]);
      for (int32_t j = 0; j < count; ++j) {
        to[j] = -times(inverse.top_left, one[j]) - times(inverse.top_right, two[j]);
        to[count + j] = -times(inverse.bottom_left, one[j]) - times(inverse.bottom_right, two[j]);
      }
      ++k;
    }
    transpose(z.from(count, 0), rest, count, right.from(0, count), false);
    if (kIsComplex<T> && d.hermitian) {
      std::transform(rows[1].data, rows[1].column(height), rows[1].data, conjugate<T>);
    }
    worker.multiplier.subtract(
        Product<T>{z, rows[1], right, count, count, height, {}, false, true});
    if (sides_ == 2) transpose(z, count, count, side_of(index, 1).from(begin, begin), false);
    // Z_JR is taken as the mirror image of Z_RJ. Any asymmetry that rounding leaves in Z_RR breaks
    // that, and in an indefinite matrix it grows from block to block until no digit is right.
    for (int32_t j = 0; sides_ == 1 && j < count; ++j) {
      for (int32_t i = j; i < count; ++i) {
        const T mean = (z.column(j)[i] + d.mirror(z.column(i)[j])) / 2.0;
        z.column(j)[i] = mean;
        z.column(i)[j] = d.mirror(mean);
      }
    }
  }

  static void transpose(
      Block<T> from, int32_t rows, int32_t columns, Block<T> to, bool conjugated) {
    for (int32_t i = 0; i < rows; ++i) {
      T* line = to.column(i);
      for (int32_t j = 0; j < columns; ++j) {
        const T entry = from.data[j * from.stride + i];
        line[j] = conjugated ? conjugate(entry) : entry;
      }
    }
  }

  // For the entries of A that this front gathered.
  void write_entries(int32_t index, const Worker& worker) const {
    const Node& node = tree_.nodes[index];
    const Block<T> z = side_of(index, 0);
    const auto write = [&](int32_t p, int32_t row, int32_t column) {
      const int32_t i = tree_.unknowns[0][row], j = tree_.unknowns[1][column];
      if (std::min(i, j) < node.first) return;
      out_[p] = z.column(worker.places[0].data()[i])[worker.places[1].data()[j]] *
                f_.scaling_.factors[1][column] * f_.scaling_.factors[0][row];
    };
    for (int32_t unknown = node.first; unknown < node.first + node.pivots; ++unknown) {
      const int32_t row = tree_.lines[0][unknown], column = tree_.lines[1][unknown];
      for (int32_t p = f_.a_.starts[column]; p < f_.a_.starts[column + 1]; ++p) {
        write(p, f_.a_.rows[p], column);
      }
      for (int32_t q = by_row_.starts[row]; q < by_row_.starts[row + 1]; ++q) {
        write(by_row_.sources[q], row, by_row_.columns[q]);
      }
    }
  }

  const SupernodalFactors& f_;
  T* const out_;
  const AssemblyTree& tree_ = *f_.tree_;
  const int sides_ = sides_of(f_.form_);
  const Rows by_row_{f_.a_};
  const cpu::PanelKernels& kernels_ = cpu::dense_kernels().panels[kIsComplex<T>];
  std::vector<Inverse> inverses_{tree_.nodes.size()};
};

template <class T>
bool SupernodalFactors<T>::invert(T* out) const {
  Inverting(*this, out).run();
  return true;
}

template bool SupernodalFactors<double>::invert(double*) const;
template bool SupernodalFactors<Complex>::invert(Complex*) const;

}  // namespace sparse::direct
