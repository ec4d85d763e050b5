#include <atomic>
#include <mutex>
#include <numeric>
#include <utility>

#include "backend/cpu/runtime/thread_pool.h"
#include "direct/supernodal/factors.h"

namespace sparse::direct {
namespace {

// Columns that one task assembles.
constexpr int32_t kAssemblyColumns = 32;

// Memory is not asked about for less than this many bytes.
constexpr double kSurelyFits = 0x1p26;

}  // namespace

void traverse(
    const Stages& stages, int threads, bool upward, bool share_top,
    const std::function<void(Run, int)>& body) {
  for (size_t step = 0; step < stages.size(); ++step) {
    const size_t stage = upward ? step : stages.size() - 1 - step;
    const std::vector<Run>& runs = stages[stage];
    if (stage > 0 && share_top) {
      for (Run run : runs) body(run, -1);
    } else {
      parallel_in_order(
          runs.size(), threads, [&](int64_t i, int worker) { body(runs[i], worker); });
    }
  }
}

template <class T>
class SupernodalFactors<T>::Factoring {
 public:
  Factoring(SupernodalFactors& factors, const Rows* by_row, const T* values, double threshold)
      : f_(factors), by_row_(by_row), values_(values), threshold_(threshold) {}

  void run() {
    const double entry = sizeof(T) * sides_;
    needed_ = entry * (1.0 * tree_.entries + tree_.held_updates);
    needed_ = std::max(needed_, tree_.refused);
    if (tree_.refused > 0 || (needed_ > kSurelyFits && !can_allocate(needed_))) fail();
    try {
      f_.predicted_.reserve(sides_ * tree_.entries);
      f_.fronts_.resize(tree_.nodes.size());
      updates_.resize(tree_.nodes.size());
      const int threads = cpu::threads_for(tree_.work / 32 + tree_.entries);
      std::vector<Worker> workers(threads + 1);
      workers[0].multiplier = Multiplier(threads);
      traverse(tree_.stages(threads, true), threads, true, true, [&](Run run, int worker) {
        factor_run(run, workers[worker + 1]);
      });
    } catch (const std::bad_alloc&) {
      fail();
    }
  }

 private:
  struct Worker {
    Multiplier multiplier{1};
    Buffer<T> scratch;
    Buffer<int32_t> places;  // of each unknown in the current front
    Indices targets;         // of the rows of each child's update, one child after another
  };

  [[noreturn]] void fail() const { throw Failure{Status::out_of_memory, needed_}; }

  void factor_run(Run run, Worker& worker) {
    T* next = f_.predicted_.data() + sides_ * tree_.entries_before(run.begin);
    T* const end = f_.predicted_.data() + sides_ * tree_.entries_before(run.end);
    for (int32_t index = run.begin; index < run.end; ++index) {
      const Node& node = tree_.nodes[index];
      Front<T>& front = f_.fronts_[index];
      lay_out(node, front, worker);
      const int64_t size = trapezoid_size(front.size, front.summed);
      T* data = sides_ * size <= end - next ? std::exchange(next, next + sides_ * size)
                                            : allocate_overflow(sides_ * size);
      front.sides[0] = trapezoid(data, front.size);
      front.sides[1] = trapezoid(data + (sides_ - 1) * size, front.size);
      factor_front(node, front, updates_[index], worker);
    }
  }

  T* allocate_overflow(int64_t size) {
    std::lock_guard lock(mutex_);
    needed_ += sizeof(T) * size;
    // Delays can make the factors far larger than predicted.
    if ((overflowed_ += sizeof(T) * size) > 2 * checked_) {
      if (!can_allocate(checked_ = overflowed_)) throw std::bad_alloc();
    }
    return f_.overflow_.emplace_back(size).data();
  }

  // Finds the front's size and labels, and where everything that it gathers goes.
  void lay_out(const Node& node, Front<T>& front, Worker& worker) const {
    int32_t delayed = 0;
    for (int32_t c = node.first_child; c >= 0; c = tree_.nodes[c].next_sibling) {
      delayed += f_.fronts_[c].summed - f_.fronts_[c].pivots;
    }
    front.summed = delayed + node.pivots;
    front.size = front.summed + node.border;
    front.labels.resize(sides_ * front.summed);
    worker.targets.clear();
    for (int32_t c = node.first_child, next = 0; c >= 0; c = tree_.nodes[c].next_sibling) {
      const Front<T>& child = f_.fronts_[c];
      for (int32_t i = child.pivots; i < child.summed; ++i, ++next) {
        for (int side = 0; side < sides_; ++side) {
          front.labels[side * front.summed + next] = child.labels_of(side)[i];
        }
        worker.targets.push_back(next);
      }
      const int32_t *places = tree_.places(tree_.nodes[c]), count = tree_.nodes[c].border;
      worker.targets.resize(worker.targets.size() + count);
      std::transform(places, places + count, worker.targets.end() - count, [=](int32_t place) {
        return delayed + place;
      });
    }
    for (int side = 0; side < sides_; ++side) {
      const auto own = front.labels.begin() + side * front.summed + delayed;
      std::iota(own, own + node.pivots, node.first);
    }
    int32_t *places = worker.places.reserve(f_.a_.size()), next = delayed;
    for (int32_t k = 0; k < node.pivots; ++k) places[node.first + k] = next++;
    for (int32_t unknown : tree_.border(node)) places[unknown] = next++;
  }

  void factor_front(const Node& node, Front<T>& front, Buffer<T>& update, Worker& worker) {
    each_columns(0, front.summed, worker, [&](int side, int32_t begin, int32_t end) {
      const Block<T> to = front.sides[side];
      std::fill(to.column(begin) + begin, to.column(end - 1) + front.size, T{});
      const int32_t delayed = front.summed - node.pivots;
      for (int32_t j = std::max(begin, delayed); j < end; ++j) {
        add_entries(side, node.first + j - delayed, worker.places.data(), to.column(j));
      }
      add_updates(node, side, begin, end, worker.targets.data(), to, 0);
    });
    eliminate(front, f_.form_, threshold_, worker.multiplier, worker.scratch);
    if (node.border > 0) {
      const int64_t size = trapezoid_size(node.border, node.border);
      write_update(front, f_.form_, worker.multiplier, update.reserve(sides_ * size));
      each_columns(front.summed, front.size, worker, [&](int side, int32_t begin, int32_t end) {
        const Block<T> to = trapezoid(update.data() + side * size, node.border);
        add_updates(node, side, begin, end, worker.targets.data(), to, front.summed);
      });
    }
    for (int32_t c = node.first_child; c >= 0; c = tree_.nodes[c].next_sibling) updates_[c] = {};
  }

  template <class Body>
  void each_columns(int32_t begin, int32_t end, const Worker& worker, Body body) const {
    const int32_t pieces = (end - begin + kAssemblyColumns - 1) / kAssemblyColumns;
    if (worker.multiplier.threads() == 1 || pieces < 4) {
      for (int side = 0; side < sides_ && begin < end; ++side) body(side, begin, end);
      return;
    }
    cpu::parallel_for(sides_ * pieces, worker.multiplier.threads(), [&](int64_t task, int) {
      const int32_t first = begin + task % pieces * kAssemblyColumns;
      body(task / pieces, first, std::min(end, first + kAssemblyColumns));
    });
  }

  // The entries of A in this unknown's column from the diagonal down, or in its row after that.
  void add_entries(int side, int32_t unknown, const int32_t* places, T* to) const {
    const int32_t line = tree_.lines[1 - side][unknown];
    const Indices& starts = side ? by_row_->starts : f_.a_.starts;
    const Indices& others = side ? by_row_->columns : f_.a_.rows;
    const double own = f_.scaling_.factors[1 - side][line];
    const double* factors = f_.scaling_.factors[side].data();
    for (int32_t p = starts[line]; p < starts[line + 1]; ++p) {
      const int32_t other = tree_.unknowns[side][others[p]];
      if (other < unknown + side) continue;
      to[places[other]] = side ? values_[by_row_->sources[p]] * own * factors[others[p]]
                               : values_[p] * factors[others[p]] * own;
    }
  }

  // Adds what the children leave for the columns from `begin` to `end`. `to` starts at row and
  // column `origin` of the front.
  void add_updates(
      const Node& node, int side, int32_t begin, int32_t end, const int32_t* targets, Block<T> to,
      int32_t origin) const {
    for (int32_t c = node.first_child; c >= 0; c = tree_.nodes[c].next_sibling) {
      const Front<T>& child = f_.fronts_[c];
      const int32_t delayed = child.summed - child.pivots, border = child.size - child.summed;
      const int32_t size = delayed + border;
      const Block<T> update =
          trapezoid(updates_[c].data() + side * trapezoid_size(border, border), border);
      int32_t j = std::lower_bound(targets, targets + size, begin) - targets;
      for (; j < size && targets[j] < end; ++j) {
        const T* __restrict from =
            j < delayed ? child.sides[side].from(child.pivots + j, child.pivots + j).data
                        : update.from(j - delayed, j - delayed).data;
        T* __restrict column = to.column(targets[j] - origin);
        const int32_t* rows = targets + j;
        _Pragma("GCC unroll 4") for (int32_t i = 0; i < size - j; ++i) {
          column[int64_t{rows[i]} - origin] += from[i];
        }
      }
      targets += size;
    }
  }

  SupernodalFactors& f_;
  const Rows* const by_row_;
  const T* const values_;
  const double threshold_;
  const AssemblyTree& tree_ = *f_.tree_;
  const int sides_ = sides_of(f_.form_);
  std::vector<Buffer<T>> updates_;

  std::mutex mutex_;
  double needed_ = 0, overflowed_ = 0, checked_ = kSurelyFits;  // bytes
};

template <class T>
SupernodalFactors<T>::SupernodalFactors(
    const Columns& a, const Rows* by_row, const T* values, std::shared_ptr<const AssemblyTree> tree,
    Scaling scaling, Form form, double threshold)
    : a_(a), tree_(std::move(tree)), scaling_(std::move(scaling)), form_(form) {
  Factoring(*this, by_row, values, threshold).run();
  for (const Front<T>& front : fronts_) {
    entries_ += sides_of(form) * trapezoid_size(front.size, front.pivots);
  }
  if (form == Form::general) entries_ -= a.size();
  threads_ = cpu::threads_for(tree_->entries / 2);
  stages_ = tree_->stages(threads_, false);
}

template <class T>
Pivots<T> SupernodalFactors<T>::pivots() const {
  Pivots<T> result;
  result.values.reserve(a_.size());
  result.rows.reserve(a_.size());
  result.columns.reserve(a_.size());
  for (const Front<T>& front : fronts_) {
    const auto add = [&](T value, int32_t i, int32_t j) {
      const int32_t row = tree_->lines[0][front.labels_of(0)[i]];
      const int32_t column = tree_->lines[1][front.labels_of(1)[j]];
      result.values.push_back(value / scaling_.factors[1][column] / scaling_.factors[0][row]);
      result.rows.push_back(row);
      result.columns.push_back(column);
    };
    const BlockDiagonal<T> d = front.d(form_);
    for (int32_t k = 0; k < front.pivots; ++k) {
      if (!d.couplings || d.couplings[k] == T{}) {
        add(d.diagonal[k], k, k);
        continue;
      }
      // A pair is two steps, of which the first takes the entry off the diagonal.
      const T b = d.couplings[k];
      add(b, k + 1, k);
      add(d.mirror(b) - d.diagonal[k] / b * d.diagonal[k + 1], k, k + 1);
      ++k;
    }
  }
  return result;
}

template class SupernodalFactors<double>;
template class SupernodalFactors<Complex>;

}  // namespace sparse::direct
