// Holds the CPU kernels against plain loops, without MLX, so that it can run under an emulator.
// Values are small multiples of a quarter: sums are exact in any order, and results must be equal.
#include <bit>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>

#include "backend/cpu/numeric/products.h"
#include "backend/cpu/runtime/scratch.h"
#include "backend/cpu/runtime/thread_pool.h"

using namespace sparse::cpu;

namespace {

struct Heap final : Scratch {
  std::vector<std::shared_ptr<void>> blocks;

  Pieces take_pieces(double bytes, int64_t count) override {
    const int64_t stride = round_up(static_cast<int64_t>(bytes) + 1, kCacheLine);
    blocks.emplace_back(std::aligned_alloc(kCacheLine, stride * (count + 1)), std::free);
    return {static_cast<char*>(blocks.back().get()), stride};
  }
};

using Number = std::complex<double>;
using Numbers = std::vector<Number>;
using Indices = std::vector<int32_t>;

constexpr int kRows = 13, kTaps = 3;
std::mt19937 generator;
int comparisons = 0, failures = 0;

int below(int limit) {
  return generator() % limit;
}

// The bytes of the numbers, rounded to that type.
std::string encode(const Numbers& numbers, ValueType type) {
  std::string bytes;
  const auto append = [&](auto value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  for (const Number& number : numbers) {
    const float real = number.real();
    const uint32_t bits = std::bit_cast<uint32_t>(real);
    if (type == ValueType::float16) append(static_cast<__fp16>(real));
    if (type == ValueType::bfloat16) append(uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16));
    if (type == ValueType::float64) append(number.real());
    if (type == ValueType::float32 || type == ValueType::complex64) append(real);
    if (type == ValueType::complex64) append(static_cast<float>(number.imag()));
  }
  return bytes;
}

struct Dense {
  Numbers numbers;
  std::string bytes;
  Operand operand;

  // Never zero, so that no result is a negative zero.
  Dense(ValueType type, const Extents& shape) : numbers(count_of(shape)) {
    const auto draw = [] { return (below(8) - 3.5) / 2; };
    for (Number& number : numbers) number = {draw(), type == ValueType::complex64 ? draw() : 0};
    bytes = encode(numbers, type);
    Extents strides(shape.size(), 1);
    for (int axis = shape.size() - 1; axis > 0; --axis)
      strides[axis - 1] = strides[axis] * shape[axis];
    operand = {bytes.data(), kernels(type).value_size, shape, strides, int(shape.size())};
  }
  Number operator[](int64_t i) const { return numbers[i]; }
};

// Square, with repeats, an empty row and one row of `hub` entries.
struct Graph {
  Indices indptr{0}, row, column, taps;

  explicit Graph(int hub) {
    for (int i = 0; i < kRows; ++i) {
      for (int count = i == 1 ? 0 : i == 2 ? hub : below(12); count > 0; --count) {
        row.push_back(i);
        column.push_back(below(kRows));
        taps.push_back(below(kTaps));
      }
      indptr.push_back(row.size());
    }
  }
  int size() const { return row.size(); }
  Compressed by_row() const { return {indptr.data(), column.data(), nullptr, kRows, kRows, size()}; }
  Entries entries() const { return {indptr.data(), nullptr, column.data(), kRows, kRows, size()}; }
};

struct Case {
  ValueType type;
  int width;
  Graph g;

  template <class Plan>
  void expect(const char* name, const std::string& wanted, Plan plan) const {
    Heap heap;
    char* const memory = heap.take(wanted.size());
    plan(Result{kernels(type), {}, memory, type}, heap)();
    ++comparisons;
    if (std::memcmp(memory, wanted.data(), wanted.size()) == 0) return;
    ++failures;
    std::printf("%s is wrong for type %d and width %d\n", name, static_cast<int>(type), width);
  }

  void sparse_products() const {
    const Dense values(type, {g.size()}), x(type, {kRows, width}), a(type, {kRows, width});
    Numbers product(kRows * width), sampled(g.size()), best(kRows * width);
    Indices winners(kRows * width, -1);
    const auto rank = [](Number n, int column) { return std::tuple(n.real(), n.imag(), -column); };
    for (int p = 0; p < g.size(); ++p) {
      for (int c = 0; c < width; ++c) {
        const int to = g.row[p] * width + c, from = g.column[p] * width + c;
        const Number term = values[p] * x[from];
        product[to] += term;
        sampled[p] += a[to] * x[from];
        if (winners[to] < 0 || rank(term, g.column[p]) > rank(best[to], g.column[winners[to]])) {
          best[to] = term;
          winners[to] = p;
        }
      }
    }
    expect("spmm", encode(product, type), [&](const Result& out, Scratch& heap) { return spmm(g.by_row(), x.operand, values.operand, nullptr, out, heap);
    });
    if (kernels(type).scatter) {
      expect("scatter_spmm", encode(product, type), [&](const Result& out, Scratch& heap) { return scatter_spmm(g.entries(), false, x.operand, values.operand, out, heap);
      });
    }
    expect("sddmm", encode(sampled, type), [&](const Result& out, Scratch&) { return sddmm(g.entries(), a.operand, x.operand, out);
    });
    const std::string wanted(reinterpret_cast<const char*>(winners.data()), 4 * winners.size());
    expect("segment_argmax", wanted, [&](const Result& out, Scratch&) { return segment_argmax(g.by_row(), x.operand, values.operand, false, out);
    });
  }

  void masked_product(bool by_dots) const {
    const Dense a(type, {g.size()}), b(type, {g.size()});
    Numbers full(kRows * kRows), masked;
    for (int p = 0; p < g.size(); ++p) {
      for (int q = 0; q < g.size(); ++q) {
        const int k = by_dots ? g.column[q] : g.row[q], j = by_dots ? g.row[q] : g.column[q];
        if (g.column[p] == k) full[g.row[p] * kRows + j] += a[p] * b[q];
      }
    }
    for (int p = 0; p < g.size(); ++p) masked.push_back(full[g.row[p] * kRows + g.column[p]]);
    expect("masked_spgemm", encode(masked, type), [&](const Result& out, Scratch& heap) { return masked_spgemm(
          g.by_row(), {g.by_row(), a.operand}, {g.by_row(), b.operand}, by_dots, out, heap);
    });
  }

  void relation_products(int groups, int depth) const {
    const Dense x(type, {kRows, groups * depth}), weights(type, {kTaps, depth, width});
    const Dense bias(type, {width}), b(type, {kRows, width});
    Numbers product, outer(weights.numbers.size());
    for (int i = 0; i < kRows * width; ++i) product.push_back(bias[i % width]);
    for (int p = 0; p < g.size(); ++p) {
      for (int i = 0; i < depth * width; ++i) {
        const int to = g.row[p] * width + i % width, weight = g.taps[p] * depth * width + i;
        const Number input =
            x[(g.column[p] * groups + i % width / (width / groups)) * depth + i / width];
        product[to] += input * weights[weight];
        outer[weight] += input * b[to];
      }
    }
    const Relation relation{g.by_row(), g.taps.data(), kTaps};
    expect("relation_matmul", encode(product, type), [&](const Result& out, Scratch& heap) { return relation_matmul(relation, x.operand, weights.operand, bias.operand, groups, out, heap);
    });
    expect("relation_outer", encode(outer, type), [&](const Result& out, Scratch& heap) { return relation_outer(relation, x.operand, b.operand, groups, out, heap);
    });
  }

  void channel_passes() const {
    const ValueType real = type == ValueType::float64 ? type : ValueType::float32;
    const Dense x(type, {kRows, width}), other(type, {kRows, width});
    const Dense center(real, {width}), scale(real, {width}), shift(real, {width});
    Numbers affine(kRows * width), sums(2 * width);
    for (int i = 0; i < (kRows - 1) * width; ++i) {
      const int c = i % width;
      affine[i] = std::max(0.0, ((x[i] - center[c]) * scale[c] + shift[c] + other[i]).real());
      sums[c] += other[i];
      sums[width + c] += other[i] * (x[i] - center[c]);
    }
    const int32_t active = kRows - 1;
    const ChannelOperands in{
        .x = x.operand.rows({}, 0),
        .other = other.operand.rows({}, 0),
        .center = center.operand.data,
        .scale = scale.operand.data,
        .shift = shift.operand.data,
        .active = &active,
        .rows = kRows,
        .width = width,
        .rectify = true};
    expect("channel_affine", encode(affine, type), [&](const Result& out, Scratch&) { return channel_affine(in, out);
    });
    expect("channel_sums", encode(sums, real), [&](const Result& out, Scratch& heap) { return channel_sums(in, out, heap);
    });
  }
};

}  // namespace

int main() {
  set_thread_count(2);
  using enum ValueType;
  for (ValueType type : {float32, float16, bfloat16, float64, complex64}) {
    for (int width : {1, 2, 3, 4, 5, 7, 8, 12, 16, 19, 32, 33, 64, 70, 130}) {
      const Case small{type, width, Graph(70)};
      small.sparse_products();
      Case{type, width, Graph(2500)}.sparse_products();
      small.masked_product(width % 2);
      small.relation_products(1, 1 + below(40));
      small.relation_products(width, 1);
      if (width % 2 == 0) small.relation_products(2, 5);
      if (type != complex64) small.channel_passes();
    }
  }
  std::printf(
      "%s: %d of %d comparisons failed\n", instruction_set().c_str(), failures, comparisons);
  return failures > 0;
}
