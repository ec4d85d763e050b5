// The instructions of a recorded recurrence. Every column of every batch member has registers of
// its own, and runs the same code. This header includes nothing of MLX.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace sparse::recurrence {

// With r for registers, v for vectors and a to f for the arguments. A factor r[-1] is one, and a
// term whose factor is zero is left out, whatever its vector holds. shared-metal/recurrence.h
// repeats this list.
enum class Opcode : int32_t {
  combine,   // v[to] = r[a] v[b] + r[c] v[d] + r[e] v[f], up to the first vector that is -1
  multiply,  // v[to] = v[b] v[d], element by element
  inner,     // r[to] = (r[a] v[b])^H (r[c] v[d])
  abs_sum,   // r[to] = the sum of the moduli of the real and imaginary parts of v[b]
  project,   // r[to + i] = basis[a][i]^H v[b], for i < c
  subtract,  // v[to] = v[b] - the sum of r[e + i] basis[a][i], for i < c
  append,    // v[b] joins basis[a], and is stored in v[to]
  product,   // v[to] = matrix[a] v[b]
  // r[to] is a function of r[a], r[b] and r[c]. Comparisons give 0 or 1, and order real parts.
  move,
  plus,
  minus,
  times,
  divide,
  sqrt,
  abs,
  conj,
  real,
  less,
  less_equal,
  equal,
  select,
  // Outside its bounds, a table reads as zero and is not written.
  load,            // r[to] = r[c + r[a]], in a table of d registers
  store,           // the reverse
  load_triangle,   // r[to] = entry (r[a], r[b]) of the packed upper triangle
  store_triangle,  // the reverse
  jump_unless,     // moves on by b instructions if r[a] is zero or a is -1
};

struct Instruction {
  Opcode opcode;
  int32_t to, a, b, c, d, e, f;

  bool is_reduction() const {
    return opcode == Opcode::inner || opcode == Opcode::abs_sum || opcode == Opcode::project;
  }
  bool uses_basis() const { return opcode == Opcode::project || opcode == Opcode::subtract; }
};

// One pass over the rows, then its sums, then scalar code. A product or an append is alone in its.
struct Stage {
  std::vector<Instruction> vectors, scalars;
};

// Its vectors are numbered: inputs, outputs, temporaries.
struct Program {
  std::vector<Stage> once, repeated;
  int32_t inputs, outputs, temporaries;
  int32_t triangle;   // the register at which the triangle starts; it takes all the rest
  int32_t condition;  // repetition ends when this register is zero in every column; or -1

  int32_t vector_count() const { return inputs + outputs + temporaries; }
};

}  // namespace sparse::recurrence
