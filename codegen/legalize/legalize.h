// Passes and checks for languages that lack some of the IR's ops, dtypes or freedoms.
#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>

#include "codegen/ir/ir.h"

namespace tile {

// Does the arithmetic of some narrow integers, or of bools, in i32. Logic on bools stays as it is.
void compute_in_i32(Function& function, const std::function<bool(DType)>& lacks_arithmetic);

// Writes these functions of f32 in simple ops, as the CPU backend does.
void approximate_functions(Function& function, std::initializer_list<OpKind> kinds);

// Throws Unsupported at the first op that has a value of such a dtype.
void refuse_dtypes(const Block& block, std::string_view backend,
                   const std::function<bool(DType)>& is_missing);

// For a language that takes each tensor to have memory of its own. Throws Unsupported for a
// tensor that has no bounds, and for two that may overlap where a write to one could reach a later
// access to the other.
void refuse_overlaps(const Function& function, std::string_view backend);

}  // namespace tile
