// The C++ spelling of types, constants and scalar ops, for every GPU dialect. The names that C++
// lacks come from the dialect's prelude.
#pragma once

#include <string>
#include <vector>

#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

namespace tile {

struct CExpression {
  enum Binding : uint8_t { kChoice, kLogic, kComparison, kSum, kProduct, kPrefix, kAtom };

  std::string text;
  Binding binding = kAtom;

  // In parentheses, unless it binds at least this tightly.
  std::string within(int tightness) const {
    return binding < tightness ? cat("(", text, ")") : text;
  }
};

std::string c_type(DType dtype);
std::string c_type(const Type& type);

// Any op of the low IR that has one result and no blocks, other than `param` and `array`.
CExpression c_expression(const Op& op, const std::vector<CExpression>& operands, Dialect dialect);

}  // namespace tile
