#include <utility>

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/supernodal/factors.h"

namespace sparse::direct {

// Solves for up to kCount right-hand sides, which are kept side by side.
template <class T>
template <int kCount>
class SupernodalFactors<T>::Solving {
 public:
  // Going up the tree uses this side's triangle and labels, and going down uses the other's.
  Solving(const SupernodalFactors& factors, int side) : f_(factors), side_(side) {}

  void run(T* x, int count) {
    x_ = x;
    count_ = count;
    traverse(f_.stages_, threads_, true, false, [&](Run run, int worker) {
      Worker& own = workers_[worker];
      own.stack.clear();
      for (int32_t index = run.begin; index < run.end; ++index) forward(index, run, own);
    });
    traverse(f_.stages_, threads_, false, false, [&](Run run, int worker) {
      for (int32_t index = run.end; index-- > run.begin;) backward(index, workers_[worker]);
    });
  }

 private:
  struct Row {
    T at[kCount];
  };
  struct Worker {
    Buffer<Row> front;
    std::vector<Row> stack;  // the updates whose parents are in the same run
  };

  void forward(int32_t index, Run run, Worker& worker) {
    const Node& node = tree_.nodes[index];
    const Front<T>& front = f_.fronts_[index];
    const int32_t* labels = front.labels_of(side_);
    Row* const w = worker.front.reserve(front.size);
    // Pivoting has reordered the summed rows, so they are gathered by label.
    Row* const own = pending_.data() + node.first;
    for (int32_t k = 0; k < node.pivots; ++k) {
      const int32_t line = tree_.lines[side_][node.first + k];
      const double factor = f_.scaling_.factors[side_][line];
      for (int j = 0; j < kCount; ++j) own[k].at[j] = j < count_ ? x_[j * n_ + line] * factor : T{};
    }
    std::fill(w + front.summed, w + front.size, Row{});
    size_t base = worker.stack.size();
    for (int32_t c = node.first_child; c >= 0; c = tree_.nodes[c].next_sibling) {
      if (c >= run.begin) base -= tree_.nodes[c].border;
    }
    const Row* stacked = worker.stack.data() + base;
    for (int32_t c = node.first_child; c >= 0; c = tree_.nodes[c].next_sibling) {
      const Node& child = tree_.nodes[c];
      const Row* from =
          c >= run.begin ? std::exchange(stacked, stacked + child.border) : handed_[c].get();
      const int32_t *places = tree_.places(child), delayed = front.summed - node.pivots;
      for (int32_t i = 0; i < child.border; ++i) {
        Row& to = places[i] < node.pivots ? own[places[i]] : w[delayed + places[i]];
        for (int j = 0; j < kCount; ++j) to.at[j] += from[i].at[j];
      }
    }
    for (int32_t i = 0; i < front.summed; ++i) w[i] = pending_.data()[labels[i]];

    kernels_.forward[kCount > 1](reals(front.sides[side_]), front.size, front.pivots, reals(w->at));

    for (int32_t i = front.pivots; i < front.summed; ++i) pending_.data()[labels[i]] = w[i];
    worker.stack.resize(base);
    if (node.parent < run.end) {
      worker.stack.insert(worker.stack.end(), w + front.summed, w + front.size);
    } else {
      handed_[index].reset(new Row[node.border]);
      std::copy(w + front.summed, w + front.size, handed_[index].get());
    }
    divide(front, w);
  }

  // L^H x = z is L^T conj(x) = conj(z), so a Hermitian form goes down with conjugates.
  void divide(const Front<T>& front, const Row* w) {
    const BlockDiagonal<T> d = front.d(f_.form_);
    const int32_t* labels = front.labels_of(1 - side_);
    for (int32_t k = 0; k < front.pivots; ++k) {
      T* one = known_.data()[labels[k]].at;
      if (!d.couplings || d.couplings[k] == T{}) {
        for (int j = 0; j < kCount; ++j) one[j] = d.mirror(w[k].at[j] / d.diagonal[k]);
        continue;
      }
      const T b = d.couplings[k];
      const PairInverse<T> inverse(d.diagonal[k], b, d.mirror(b), d.diagonal[k + 1]);
      T* two = known_.data()[labels[k + 1]].at;
      for (int j = 0; j < kCount; ++j) {
        const T top = w[k].at[j], bottom = w[k + 1].at[j];
        one[j] = d.mirror(times(inverse.top_left, top) + times(inverse.top_right, bottom));
        two[j] = d.mirror(times(inverse.bottom_left, top) + times(inverse.bottom_right, bottom));
      }
      ++k;
    }
  }

  void backward(int32_t index, Worker& worker) {
    const Front<T>& front = f_.fronts_[index];
    const int side = 1 - side_;
    const int32_t* labels = front.labels_of(side);
    Row *const w = worker.front.reserve(front.size), *const known = known_.data(), *next = w;
    for (int32_t i = 0; i < front.summed; ++i) *next++ = known[labels[i]];
    for (int32_t unknown : tree_.border(tree_.nodes[index])) *next++ = known[unknown];

    kernels_.backward[kCount > 1](reals(front.sides[side]), front.size, front.pivots, reals(w->at));

    const BlockDiagonal<T> d = front.d(f_.form_);
    for (int32_t k = 0; k < front.pivots; ++k) {
      known[labels[k]] = w[k];
      const int32_t line = tree_.lines[side][labels[k]];
      const double factor = f_.scaling_.factors[side][line];
      for (int j = 0; j < count_; ++j) x_[j * n_ + line] = d.mirror(w[k].at[j]) * factor;
    }
  }

  const SupernodalFactors& f_;
  const int side_;
  const AssemblyTree& tree_ = *f_.tree_;
  const int64_t n_ = f_.a_.size();
  const int threads_ = std::min(f_.threads_, cpu::thread_count());
  const cpu::PanelKernels& kernels_ = cpu::dense_kernels().panels[kIsComplex<T>];
  T* x_ = nullptr;
  int count_ = 0;

  Buffer<Row> pending_{n_}, known_{n_};  // the right-hand side and the solution, by label
  std::vector<Worker> workers_{static_cast<size_t>(threads_)};
  std::vector<std::unique_ptr<Row[]>> handed_{tree_.nodes.size()};  // updates between runs
};

template <class T>
void SupernodalFactors<T>::solve(T* x, int count, bool transposed) const {
  const int64_t n = a_.size();
  const int side = transposed && form_ == Form::general;
  solve_hermitian(x, n * count, transposed && is_hermitian(form_), [&] {
    if (count == 1) return Solving<1>(*this, side).run(x, 1);
    Solving<cpu::kWideSolve> solving(*this, side);
    for (int first = 0; first < count; first += cpu::kWideSolve) {
      solving.run(x + first * n, std::min(cpu::kWideSolve, count - first));
    }
  });
}

template void SupernodalFactors<double>::solve(double*, int, bool) const;
template void SupernodalFactors<Complex>::solve(Complex*, int, bool) const;

}  // namespace sparse::direct
