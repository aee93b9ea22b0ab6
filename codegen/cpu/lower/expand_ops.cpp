#include "codegen/cpu/lower/float_math.h"
#include "codegen/cpu/lower/steps.h"
#include "codegen/cpu/lower/vectors.h"
#include "codegen/ir/rewrite.h"

namespace tile::cpu {
namespace {

using Expansion = std::optional<Expr>;

Expr convert(Expr x, DType to) {
  const DType from = x.dtype();
  if (from == to) return x;
  if (is_narrow_float(from)) return convert(from == DType::F16 ? x.to(DType::F32) : widen(x), to);
  if (is_narrow_float(to))
    return to == DType::F16 ? x.to(DType::F32).to(to) : narrow(x.to(DType::F32), to);
  if (to == DType::Bool) return differs(x, 0);
  if (is_float(from) && to == DType::U64) {
    // The upper half of the range has the bits of the negative numbers.
    return (x - 0x1p64).unless(x < 0x1p63, x).to(DType::I64).to(to);
  }
  // As in PyTorch, a float that is out of a small integer's range wraps.
  if (is_float(from) && is_int(to) && to != DType::I32) return x.to(DType::I64).to(to);
  return x.to(to);
}

Expr call_by_lane(Builder& b, const Op* op, std::string_view function) {
  const Type& type = op->result()->type;
  const std::string callee = cat(function, type.dtype == DType::F32 ? "f" : "");
  const auto call = [&](Builder& inside, Value* lane) {
    Values arguments;
    for (Value* operand : op->operands) arguments.push_back(extract(inside, operand, lane));
    return inside.value(OpKind::Call, arguments, Type::scalar(type.dtype),
                        {{"callee", callee}, {"pure", int64_t{1}}});
  };
  if (type.is_scalar()) return {&b, call(b, nullptr)};
  const auto body = [&](Builder& inside, Value* lane, const Values& so_far) {
    return Values{inside.value(OpKind::Insert, {so_far[0], lane, call(inside, lane)}, type)};
  };
  return {&b, b.loop(index(b, 0), index(b, type.elements()), index(b, 1),
                     {b.constant(Scalar{}, type)}, body)
                  ->result()};
}

Expansion expand_float(const Op* op, Expr x, Expr y, bool is_fast) {
  switch (op->kind) {
    // The first choice is one instruction on x86. LLVM would merge in a second that gave `x`.
    case OpKind::Min: return y.unless(x < y, x).unless(is_nan(x), kNaN);
    case OpKind::Max: return y.unless(x > y, x).unless(is_nan(x), kNaN);
    case OpKind::Rsqrt: return 1 / sqrt(x);
    case OpKind::Rem: return call_by_lane(*x.builder, op, "fmod");
    case OpKind::Fma:
    case OpKind::Floor:
    case OpKind::Ceil:
    case OpKind::Trunc:
    case OpKind::Round:
    case OpKind::Sqrt: return std::nullopt;
    default: break;
  }
  if (!has_trait(op->kind, kFloatOnly)) return std::nullopt;
  const Expansion vectorised =
      x.dtype() == DType::F32 ? approximate(op->kind, x, is_fast) : std::nullopt;
  return vectorised ? vectorised : call_by_lane(*x.builder, op, name_of(op->kind));
}

// Machines trap on a divisor of 0, and on the lowest number over -1.
Expr divide(OpKind kind, Expr x, Expr y) {
  const bool is_signed = is_signed_int(x.dtype());
  const Expr by_zero = equal(y, 0);
  const Expr negates = is_signed ? equal(y, -1) : by_zero;
  const Expr divisor = y.unless(by_zero | negates, 1);
  const Expr rest = x.apply(OpKind::Rem, divisor);
  const Expr quotient = x.apply(OpKind::Div, divisor).unless(negates, -x).unless(by_zero, 0);
  const Expr rounded_up = differs(rest, 0) & ((rest ^ y) < 0);
  switch (kind) {
    case OpKind::Div: return quotient;
    case OpKind::Rem: return rest;
    case OpKind::FloorDiv: return quotient - rounded_up.to(x.dtype());
    default: return rest.unless(rounded_up, rest + y);
  }
}

Expansion expand_integer(OpKind kind, Expr x, Expr y) {
  switch (kind) {
    case OpKind::Div:
    case OpKind::Rem:
    case OpKind::FloorDiv:
    case OpKind::Mod: return divide(kind, x, y);
    case OpKind::Abs: return is_signed_int(x.dtype()) ? Expansion() : x;
    default: return std::nullopt;
  }
}

Expansion expand_bool(OpKind kind, Expr x, Expr y) {
  switch (kind) {
    case OpKind::Add:
    case OpKind::Max: return x | y;
    case OpKind::Sub: return x ^ y;
    case OpKind::Mul:
    case OpKind::Min:
    case OpKind::Div:
    case OpKind::FloorDiv: return x & y;
    case OpKind::Rem:
    case OpKind::Mod: return x.like(0);
    case OpKind::Shr: return x & ~y;
    case OpKind::Shl:
    case OpKind::Neg:
    case OpKind::Abs: return x;
    default: return std::nullopt;
  }
}

Expansion expand(Builder& b, const Op* op, bool is_fast) {
  const Expr x{&b, op->operands.front()};
  const Expr y{&b, op->operands.back()};
  const DType to = op->result()->dtype();
  if (op->is(OpKind::Select)) return std::nullopt;
  if (op->is(OpKind::Cast)) return convert(x, to);
  if (op->is(OpKind::Bitcast)) {
    if (x.dtype() == DType::Bool) return to == DType::Bool ? x : x.to(DType::U8).bits_as(to);
    return to == DType::Bool ? differs(x.bits_as(DType::U8), 0) : Expansion();
  }
  TILE_CHECK(!is_narrow_float(x.dtype()), name_of(op->kind), " of ", name_of(x.dtype()));
  if (is_float(x.dtype())) return expand_float(op, x, y, is_fast);
  return is_int(x.dtype()) ? expand_integer(op->kind, x, y) : expand_bool(op->kind, x, y);
}

void expand_block(const Block& block, ValueMap& expanded, bool is_fast) {
  for (Op* op : block.snapshot()) {
    op->operands = expanded(op->operands);
    for (const auto& inner : op->blocks) expand_block(*inner, expanded, is_fast);
    if (!is_elementwise(op->kind)) continue;
    Builder b = Builder::before(op);
    if (const Expansion result = expand(b, op, is_fast)) {
      expanded.set(op->result(), spread(b, result->value, op->result()->type.shape));
    }
  }
}

}  // namespace

void expand_ops(Function& function) {
  ValueMap expanded;
  expand_block(*function.body, expanded, function.attributes.flag("fast_math"));
  remove_dead_code(*function.body);
}

}  // namespace tile::cpu
