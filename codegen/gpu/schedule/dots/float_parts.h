// An f32 is the sum of three bf16s, which a matrix unit multiplies exactly:
//
//   x = high + (middle + low / scale) / scale
//
// The last bits of the tiniest floats lie below a bf16's range. A scale of 2^6 keeps them down to
// 2^-145, and is the most under which no sum of products of parts outgrows the numbers' own
// product.
//
// An infinity or a NaN stands in the low part, beside a high part of 1 or -1. A low part is only
// ever multiplied by a high one, and that has the sign of its number and is 0 only if the number
// is. So the products of parts add up to an infinity or a NaN just where the numbers' own product
// is one.
#pragma once

#include <array>
#include <optional>

#include "codegen/ir/builder.h"
#include "codegen/machine/target.h"

namespace tile {

// High, middle and low.
using FloatParts = std::array<Value*, 3>;

constexpr int64_t kBytesOfFloatParts = 6;

// Whether the dot is one of exact f32, which the target's matrix unit can take only in parts.
bool splits_operands(const Op* dot, const Target& target);

// If both operands of such a dot, or of one in tf32, were only widened from one 16-bit float, those
// tiles, beneath their views. Else it is empty.
Values narrow_operands(const Op* dot, const Target& target);

// It is 1 under `fast_math`, which gives up the bits below 2^-133.
double scale_of_parts(const Function& function);

FloatParts split_into_parts(Builder& builder, Value* tile, double scale);

// The f32 tile again, in a form that `joined_parts` sees through.
Value* join_parts(Builder& builder, const FloatParts& parts, double scale);
std::optional<FloatParts> joined_parts(const Value* tile);

}  // namespace tile
