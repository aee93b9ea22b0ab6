#include "codegen/gpu/schedule/dots/float_parts.h"

#include "codegen/gpu/schedule/dots/operand_views.h"
#include "codegen/ir/formula.h"

namespace tile {
namespace {

// Of an f32, the bits that a bf16 lacks.
constexpr int32_t kLowBits = 0xffff;
constexpr double kLeastBf16 = 0x1p-133;
constexpr int32_t kBitsOfOne = 0x3f800000;

Value* before_widening(const Value* tile, DType narrow = DType::BF16) {
  const Op* cast = tile->defined_by(OpKind::Cast);
  return cast && cast->operand(0)->dtype() == narrow ? cast->operand(0) : nullptr;
}

const Op* as_join(const Value* tile) {
  const Op* fma = tile->defined_by(OpKind::Fma);
  return fma && fma->attributes.flag("joins_parts") ? fma : nullptr;
}

}  // namespace

bool splits_operands(const Op* dot, const Target& target) {
  return dot->operand(0)->dtype() == DType::F32 && !is_tf32(dot) &&
         target.multiplies(DType::BF16) && !target.multiplies(DType::F32);
}

Values narrow_operands(const Op* dot, const Target& target) {
  if (is_tf32(dot) ? !target.multiplies_tf32() : !splits_operands(dot, target)) return {};
  for (const DType narrow : {DType::BF16, DType::F16}) {
    Values sources{before_widening(beneath_views(dot->operand(0)), narrow),
                   before_widening(beneath_views(dot->operand(1)), narrow)};
    if (!contains(sources, nullptr)) return sources;
  }
  return {};
}

double scale_of_parts(const Function& function) {
  return function.attributes.flag("fast_math") ? 1 : 64;
}

FloatParts split_into_parts(Builder& builder, Value* tile, double scale) {
  const Expr x{&builder, tile};
  const Expr is_finite = abs(x) < kInfinity;
  const Expr own = x.bits_as(DType::I32);
  const Expr bits = select(is_finite, own, (own & INT32_MIN) | kBitsOfOne);
  // Truncation gives every part the number's sign, so that products which overflow agree on theirs.
  // Only what would become 0 is rounded away from it.
  const Expr sticky = select(abs(x) < kLeastBf16, (bits & kLowBits) + kLowBits, 0);
  const Expr high = ((bits | sticky) & ~kLowBits).bits_as(DType::F32);
  const auto scaled = [&](const Expr& rest) { return scale == 1 ? rest : rest * scale; };
  const Expr rest = scaled(bits.bits_as(DType::F32) - high);
  const Expr middle = (rest.bits_as(DType::I32) & ~kLowBits).bits_as(DType::F32);
  const Expr low = select(is_finite, scaled(rest - middle), x);
  return {high.to(DType::BF16).value, middle.to(DType::BF16).value, low.to(DType::BF16).value};
}

Value* join_parts(Builder& builder, const FloatParts& parts, double scale) {
  Value* sum = builder.cast(parts[2], DType::F32);
  for (Value* part : {parts[1], parts[0]}) {
    const Values operands{sum, builder.real(1 / scale), builder.cast(part, DType::F32)};
    sum = builder.value(OpKind::Fma, operands, sum->type, {{"joins_parts", 1}});
  }
  return sum;
}

std::optional<FloatParts> joined_parts(const Value* tile) {
  const Op* outer = as_join(tile);
  const Op* inner = outer ? as_join(outer->operand(0)) : nullptr;
  if (!inner) return std::nullopt;
  const FloatParts parts{before_widening(outer->operand(2)), before_widening(inner->operand(2)),
                         before_widening(inner->operand(0))};
  return contains(parts, nullptr) ? std::nullopt : std::optional(parts);
}

}  // namespace tile
