// Scalar arithmetic with the meaning of the op table, for constant folding and for the host.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <span>

#include "codegen/ir/attributes.h"
#include "codegen/ir/dtype.h"
#include "codegen/ir/op_kind.h"

namespace tile {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// A number whose dtype is known elsewhere: a double for any float, else an integer or an address.
struct Scalar {
  int64_t bits = 0;

  static Scalar of_int(int64_t value) { return {value}; }
  static Scalar of_float(double value) { return {std::bit_cast<int64_t>(value)}; }
  int64_t as_int() const { return bits; }
  double as_float() const { return std::bit_cast<double>(bits); }
  bool operator==(const Scalar&) const = default;
};

// The nearest value that `dtype` holds; integers wrap.
Scalar convert(Scalar value, DType from, DType to);

// An elementwise op. `from` is the dtype of its last operand, and `to` that of its result.
Scalar evaluate(OpKind kind, DType from, DType to, std::span<const Scalar> operands);

// What leaves a value unchanged under add, mul, min, max, and, or or.
Scalar identity_of(OpKind combine, DType dtype);

// A scalar as the {value} of a constant or the {fill} of a mask, and back.
Attribute to_attribute(Scalar value, DType dtype);
Scalar to_scalar(const Attribute& attribute, DType dtype);

}  // namespace tile
