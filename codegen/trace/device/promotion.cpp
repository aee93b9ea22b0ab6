#include "codegen/trace/device/promotion.h"

#include <algorithm>
#include <array>

namespace tile::trace {
namespace {

bool is_wide_unsigned(DType dtype) { return is_unsigned_int(dtype) && dtype != DType::U8; }

}  // namespace

Category category_of(DType dtype) {
  if (dtype == DType::Bool) return Category::Bool;
  return is_float(dtype) ? Category::Float : Category::Int;
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (is_float8(low) || is_float8(high) || is_wide_unsigned(high)) {
    throw UserError("TypeInferenceError", cat("PyTorch does not mix ", name_of(a), " with ",
                                              name_of(b), "; convert one with .to(dtype)."));
  }
  if (low == DType::F16 && high == DType::BF16) return DType::F32;
  if (high == DType::U8 && is_signed_int(low)) return std::max(low, DType::I16);
  return high;
}

DType default_dtype(DType weak) {
  if (weak == DType::Bool) return weak;
  return is_float(weak) ? DType::F32 : DType::I64;
}

DType result_dtype(const Operands& operands) {
  // Tiles, then 0-d tensors, then numbers: a later group counts only if its category is higher.
  std::array<std::optional<DType>, 3> groups;
  for (const Operand& operand : operands) {
    auto& group = groups.at(operand.weak ? 2 : static_cast<size_t>(operand.rank() == 0));
    group = promote(group.value_or(operand.dtype()), operand.dtype());
  }
  if (auto& numbers = groups[2]; numbers && !all_weak(operands)) numbers = default_dtype(*numbers);
  std::optional<DType> result;
  for (const auto& group : groups) {
    if (group && (!result || category_of(*group) > category_of(*result))) result = group;
  }
  if (!result) TILE_FAIL("no operands");
  return *result;
}

bool all_weak(const Operands& operands) { return std::ranges::all_of(operands, &Operand::weak); }

}  // namespace tile::trace
