// PyTorch's pointwise functions. Each is one row of a table, with its dtypes and its formula.
#pragma once

#include <string_view>

#include "codegen/ir/formula.h"

namespace tile {

struct Pointwise {
  // The dtype in which the operands meet.
  enum class Rule : uint8_t {
    Common,    // The promoted dtype.
    Numeric,   // The same, but not bool.
    Floating,  // The same, but integers become floats.
    Bitwise,   // The same, but not a float.
    Compare,   // The same; the result is bool.
    Logical,   // Bool.
  };
  // When f16 and bf16 are computed in f32 and rounded once.
  enum class Widen : uint8_t { Never, WithNumber, Always };

  std::string_view name;
  size_t arity;
  Rule rule;
  Widen widen;
  Expr (*formula)(const Exprs&);

  // The ops of the formula. The operands have one dtype, and those that are tiles one shape.
  Value* expand(Builder& builder, const Values& operands) const;
  // The same, or for a composite of floats that are not all constants, one op that stands for them.
  Value* build(Builder& builder, const Values& operands) const;
};

// Both throw InternalError if there is none.
const Pointwise& find_pointwise(std::string_view name, size_t arity);
const Pointwise& function_of(const Op& composite);

}  // namespace tile
