// What can be proved about integer scalars, from constants, the facts on params, and loop bounds.
// Index arithmetic is taken not to overflow: the front end picks a wide enough dtype. Arithmetic on
// values loaded from memory, and in dtypes under 32 bits, may wrap and is left alone.
#pragma once

#include <utility>
#include <vector>

#include "codegen/ir/builder.h"
#include "codegen/ir/ir.h"

namespace tile {

// constant + sum of coefficient * value, where no value is itself a sum or a constant multiple.
struct Affine {
  int64_t constant = 0;
  std::vector<std::pair<Value*, int64_t>> terms;  // In a repeatable order; no coefficient is 0.

  Affine(int64_t constant = 0) : constant(constant) {}  // NOLINT(google-explicit-constructor)
  static Affine of(Value* value);

  Affine operator+(const Affine& other) const;
  Affine operator-(const Affine& other) const;
  Affine operator*(int64_t factor) const;
  int64_t coefficient(const Value* value) const;
  Value* build(Builder& builder, DType dtype) const;
};

// A number that divides the value; 0 if the value is 0.
int64_t known_divisor(Value* value);

inline bool is_multiple_of(Value* value, int64_t n) { return known_divisor(value) % n == 0; }

// Whether a <= b always holds where both are defined. It sees through min and max, and uses
// divisibility: an index that is below a multiple of 64, and is one, is at least 64 below it.
bool provably_at_most(const Affine& a, const Affine& b);

}  // namespace tile
