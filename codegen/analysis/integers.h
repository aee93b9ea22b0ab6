// What can be proved about integer scalars, from constants, the facts on params, and loop bounds.
// Index arithmetic is taken not to overflow: the front end picks a wide enough dtype. Arithmetic on
// values loaded from memory, in dtypes other than i32 and i64, or with constants as large as those
// of a hash, may wrap and is left alone. A `param` or `call` may state {multiple_of, min, max}.
#pragma once

#include <unordered_map>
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
  bool is_constant() const { return terms.empty(); }
  // The largest absolute value among the coefficients and the constant.
  int64_t magnitude() const;
  Value* build(Builder& builder, DType dtype) const;
};

inline bool are_equal(const Affine& a, const Affine& b) {
  const Affine difference = a - b;
  return difference.is_constant() && difference.constant == 0;
}
inline bool are_equal(Value* a, Value* b) { return are_equal(Affine::of(a), Affine::of(b)); }

// A number that divides the value; 0 if the value is 0.
int64_t known_divisor(Value* value);

inline bool is_multiple_of(Value* value, int64_t n) { return known_divisor(value) % n == 0; }

// Whether a <= b always holds where both are defined. It sees through min and max, and uses
// divisibility: an index that is below a multiple of 64, and is one, is at least 64 below it.
bool provably_at_most(const Affine& a, const Affine& b);

inline bool is_index_dtype(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }

// Whether index arithmetic in this dtype could give the expression, which is else taken to wrap.
bool is_plausible_index(const Affine& value, DType dtype);

// The same questions, for a pass that asks many. It remembers the values that it has seen, so they
// must outlive it.
class Integers {
 public:
  // Keeps sums and products of coefficients inside 64 bits.
  static constexpr int64_t kLimit = int64_t{1} << 58;
  static bool can_scale(const Affine& value, int64_t factor);

  const Affine& of(Value* value) { return node(value).affine; }
  // Whether the value is index arithmetic, to which more may be added without overflow.
  bool is_index(Value* value) { return node(value).is_index; }
  int64_t divisor(const Affine& value);
  bool at_most(const Affine& a, const Affine& b);
  bool below(const Affine& a, const Affine& b) { return at_most(a + 1, b); }
  // Greater than the depth of each value that this one is computed from or bounded by.
  int depth(Value* value) { return node(value).depth; }

 private:
  struct Node {
    Affine affine;
    int depth = 0;
    bool is_index = false;
    int64_t divisor = -1;  // Of a value that is its own term; found on demand.
  };

  Node& node(Value* value);
  Node describe(Value* value);
  std::optional<Affine> decompose(const Op& op);
  int64_t term_divisor(Value* term);

  std::unordered_map<const Value*, Node> nodes_;
};

}  // namespace tile
