#include "direct/dense/eliminate.h"

#include <utility>

namespace sparse::direct {
namespace {

// Pivots are sought in a window of the summed columns, which grows by kWindow at a time. Its
// columns are updated after each kPanel pivots, and the later ones when it is done. So only the
// candidate needs to be brought up to date, and a refused one loses nothing.
constexpr int32_t kWindow = 128, kPanel = 16;

template <class T>
class Elimination {
 public:
  Elimination(Front<T>& front, Form form, double threshold, Multiplier& multiplier, T* scratch)
      : f_(front),
        form_(form),
        threshold_(threshold),
        multiplier_(multiplier),
        first_(scratch),
        second_(scratch + front.size) {}

  void run() {
    f_.diagonal.resize(f_.summed);
    while (end_ < f_.summed) {
      const int32_t start = k_;
      end_ = std::min(f_.summed, end_ + kWindow);
      while (try_each_column() && end_ == f_.summed) {
      }
      update_window();
      update(start, end_, f_.summed);
    }
    // With nothing outside the summed rows, any entry that is not zero would have given a pivot.
    if (k_ < f_.summed && f_.summed == f_.size) throw Failure{Status::singular};
  }

 private:
  // Returns whether any gave a pivot.
  bool try_each_column() {
    const int32_t before = k_;
    for (int32_t next = k_; next < end_; next = std::max(next + 1, k_)) {
      if (form_ == Form::definite) {
        take_positive();
      } else if (form_ == Form::general) {
        swap_lines(1, k_, next);
        try_general();
      } else {
        swap_both(k_, next);
        try_symmetric();
      }
      if (k_ - applied_ >= kPanel) update_window();
    }
    return k_ > before;
  }

  void take_positive() {
    T* column = f_.sides[0].column(k_);
    subtract_pending(0, k_, k_, column);
    if (!(std::real(column[k_]) > 0)) throw Failure{Status::not_positive};
    take_single(column);
  }

  void try_general() {
    load_column(k_, first_);
    const double largest = largest_of(first_, k_);
    if (largest == 0) throw Failure{Status::singular};
    if (size_of(first_[k_]) < threshold_ * largest) {
      const int32_t row = largest_in_window(first_, k_);
      if (!(size_of(first_[row]) >= threshold_ * largest)) return;
      swap_lines(0, k_, row);
      std::swap(first_[k_], first_[row]);
    }
    T* row = f_.sides[1].column(k_);
    subtract_pending(1, k_, k_ + 1, row);
    divide(row, first_[k_], row);
    take_single(first_);
  }

  // The tests of Duff and Reid (1983).
  void try_symmetric() {
    const int32_t k = k_;
    load_column(k, first_);
    const double largest = largest_of(first_, k + 1);
    if (largest == 0 && first_[k] == T{}) throw Failure{Status::singular};
    if (size_of(first_[k]) >= threshold_ * largest) return take_single(first_);
    const int32_t partner = k + 1 < end_ ? largest_in_window(first_, k + 1) : k;
    if (partner > k && size_of(first_[partner]) > size_of(first_[k])) try_pair(partner);
  }

  void try_pair(int32_t partner) {
    const int32_t k = k_;
    const auto exchange = [&] {
      swap_both(k + 1, partner);
      std::swap(first_[k + 1], first_[partner]);
    };
    exchange();
    load_column(k + 1, second_);
    const T a = first_[k], b = first_[k + 1], c = second_[k + 1];
    const PairInverse<T> inverse(a, b, f_.d(form_).mirror(b), c);
    const double left = largest_of(first_, k + 2), right = largest_of(second_, k + 2);
    const auto bounded = [&](T top, T bottom) {
      return threshold_ * (size_of(top) * left + size_of(bottom) * right) <= 1;
    };
    // If the determinant cancels, c is large and will do alone.
    const bool cancels = size_of(times(a / b, c / b)) > 0.25 && 2 * size_of(c) > size_of(b) &&
                         size_of(inverse.top_right) * size_of(b) > 2;
    if (cancels || !bounded(inverse.top_left, inverse.bottom_left) ||
        !bounded(inverse.top_right, inverse.bottom_right)) {
      return exchange();
    }
    T *one = f_.sides[0].column(k), *two = f_.sides[0].column(k + 1);
    for (int32_t i = k + 2; i < f_.size; ++i) {
      one[i] = times(first_[i], inverse.top_left) + times(second_[i], inverse.bottom_left);
      two[i] = times(first_[i], inverse.top_right) + times(second_[i], inverse.bottom_right);
    }
    one[k + 1] = 0;
    f_.couplings.resize(f_.summed);
    f_.couplings[k] = b;
    f_.diagonal[k] = a;
    f_.diagonal[k + 1] = c;
    k_ += 2;
  }

  void take_single(const T* column) {
    f_.diagonal[k_] = column[k_];
    divide(column, column[k_], f_.sides[0].column(k_));
    ++k_;
  }

  // The rows below the pivot.
  void divide(const T* from, T pivot, T* to) const {
    const T factor = T{1} / pivot;
    if (!std::isfinite(magnitude(factor))) {
      for (int32_t i = k_ + 1; i < f_.size; ++i) to[i] = from[i] / pivot;
    } else if (std::imag(factor) == 0) {
      const int32_t count = (f_.size - k_ - 1) * kParts<T>;
      kernels_.scale(reals(from + k_ + 1), count, std::real(factor), reals(to + k_ + 1));
    } else {
      for (int32_t i = k_ + 1; i < f_.size; ++i) to[i] = times(from[i], factor);
    }
  }

  // Column j from its diagonal down, as it is after all pivots so far.
  void load_column(int32_t j, T* to) const {
    const T* from = f_.sides[0].column(j);
    std::copy(from + j, from + f_.size, to + j);
    subtract_pending(0, j, j, to);
  }

  // Applies the pivots that the window has not seen to a copy of a side's column j, from row `top`.
  void subtract_pending(int side, int32_t j, int32_t top, T* column) const {
    if (const int32_t count = k_ - applied_; count > 0) {
      const BlockDiagonal<T> d = f_.d(form_).from(applied_);
      const Block<T> other = f_.sides[1 - side].from(0, applied_);
      T factors[kPanel + 1];
      for (int32_t t = 0; t < count; ++t) factors[t] = d.weigh(other, j, t);
      kernels_.panels[kIsComplex<T>].subtract_columns(
          reals(f_.sides[side].from(top, applied_)), f_.size - top, count, reals(&factors[0]),
          reals(column + top));
    }
    if (is_hermitian(form_)) column[j] = std::real(column[j]);
  }

  void update_window() {
    update(applied_, k_, end_);
    applied_ = k_;
  }

  // Applies the pivots from `first` on to the columns from `begin` to `end`.
  void update(int32_t first, int32_t begin, int32_t end) {
    for (int side = 0; side < sides_of(form_) && begin < end; ++side) {
      multiplier_.subtract(
          Product<T>{
              f_.sides[side].from(begin, begin), f_.sides[side].from(begin, first),
              f_.sides[1 - side].from(begin, first), f_.size - begin, end - begin, k_ - first,
              f_.d(form_).from(first), true});
    }
  }

  // Exchanges rows p <= q of a general front, or its columns if `side` is one.
  void swap_lines(int side, int32_t p, int32_t q) {
    if (p == q) return;
    const Block<T> own = f_.sides[side], other = f_.sides[1 - side];
    const auto at = [&](int32_t i, int32_t j) -> T& {
      return i >= j + side ? own.column(j)[i] : other.column(i)[j];
    };
    for (int32_t j = 0; j <= q; ++j) std::swap(at(p, j), at(q, j));
    std::swap_ranges(other.column(p) + q + 1, other.column(p) + f_.size, other.column(q) + q + 1);
    std::swap(f_.labels[side * f_.summed + p], f_.labels[side * f_.summed + q]);
  }

  // Exchanges both the rows and the columns p <= q of a symmetric or Hermitian front.
  void swap_both(int32_t p, int32_t q) {
    if (p == q) return;
    const Block<T> a = f_.sides[0];
    const BlockDiagonal<T> d = f_.d(form_);
    T *one = a.column(p), *two = a.column(q);
    for (int32_t j = 0; j < p; ++j) std::swap(a.column(j)[p], a.column(j)[q]);
    for (int32_t j = p + 1; j < q; ++j) {
      one[j] = d.mirror(std::exchange(a.column(j)[q], d.mirror(one[j])));
    }
    one[q] = d.mirror(one[q]);
    std::swap(one[p], two[q]);
    std::swap_ranges(one + q + 1, one + f_.size, two + q + 1);
    std::swap(f_.labels[p], f_.labels[q]);
  }

  // The larger part, which is what `largest_of` sees.
  static double size_of(T x) { return std::max(std::abs(std::real(x)), std::abs(std::imag(x))); }

  double largest_of(const T* column, int32_t top) const {
    return kernels_.largest(reals(column + top), (f_.size - top) * kParts<T>);
  }

  int32_t largest_in_window(const T* column, int32_t top) const {
    return std::ranges::max_element(column + top, column + end_, {}, size_of) - column;
  }

  Front<T>& f_;
  const Form form_;
  const double threshold_;
  Multiplier& multiplier_;
  T *const first_, *const second_;
  const cpu::DenseKernels& kernels_ = cpu::dense_kernels();

  int32_t& k_ = f_.pivots;
  int32_t applied_ = 0;  // the pivots that the window has been updated by
  int32_t end_ = 0;      // of the window
};

}  // namespace

template <class T>
void eliminate(
    Front<T>& front, Form form, double threshold, Multiplier& multiplier, Buffer<T>& scratch) {
  Elimination<T>(front, form, threshold, multiplier, scratch.reserve(2 * front.size)).run();
}

template <class T>
void write_update(const Front<T>& f, Form form, Multiplier& multiplier, T* update) {
  const int32_t border = f.size - f.summed;
  const int64_t size = trapezoid_size(border, border);
  for (int side = 0; side < sides_of(form); ++side, update += size) {
    if (f.pivots == 0) std::fill_n(update, size, T{});
    multiplier.subtract(
        Product<T>{
            trapezoid(update, border), f.sides[side].from(f.summed, 0),
            f.sides[1 - side].from(f.summed, 0), border, border, f.pivots, f.d(form), true, true});
  }
}

template void eliminate(Front<double>&, Form, double, Multiplier&, Buffer<double>&);
template void eliminate(Front<Complex>&, Form, double, Multiplier&, Buffer<Complex>&);
template void write_update(const Front<double>&, Form, Multiplier&, double*);
template void write_update(const Front<Complex>&, Form, Multiplier&, Complex*);

}  // namespace sparse::direct
