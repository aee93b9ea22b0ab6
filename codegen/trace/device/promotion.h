// PyTorch's rules for the dtype of a result.
#pragma once

#include <vector>

#include "codegen/ir/ir.h"

namespace tile::trace {

// What the user's program holds. A weak value is a scalar that acts as a Python number: it does not
// widen a tensor of its own category. Its dtype is bool, i32, i64 or f64.
struct Operand {
  Value* value = nullptr;
  bool weak = false;

  DType dtype() const { return value->dtype(); }
  const Shape& shape() const { return value->type.shape; }
  int rank() const { return value->type.rank(); }
};

using Operands = std::vector<Operand>;

inline Values values_of(const Operands& operands) { return mapped(operands, &Operand::value); }

enum class Category : uint8_t { Bool, Int, Float };

Category category_of(DType dtype);

// As torch.promote_types. Throws UserError for a pair that PyTorch refuses.
DType promote(DType a, DType b);

// As torch.result_type. Weak operands alone give the widest of their own dtypes.
DType result_dtype(const Operands& operands);

// What a Python number becomes in a tensor: bool, i64 or f32.
DType default_dtype(DType weak);

// f32 for the floats that are narrower.
inline DType widened(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }

bool all_weak(const Operands& operands);

}  // namespace tile::trace
