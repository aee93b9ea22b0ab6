// A division is a reciprocal, a product and a correction, and then a branch for the rare operands
// that this fails on. Lanes with one divisor share its reciprocal, and a group of lanes shares the
// branch, so that their instructions overlap. prelude/division.cuh has the arithmetic.
#include "codegen/gpu/lower/divisions.h"

#include <algorithm>
#include <cmath>

#include "codegen/gpu/layout/layouts.h"

namespace tile {
namespace {

constexpr int64_t kLargestGroup = 16;

// Not one that needs the rare path, nor a power of two, whose reciprocal is exact.
bool is_worth_inverting(double divisor) {
  int exponent = 0;
  return divisor >= 0x1p-64 && divisor <= 0x1p32 && std::frexp(divisor, &exponent) != 0.5;
}

bool is_shared(const Value* divisor, int64_t count) {
  const Op* arrange = divisor->defined_by(OpKind::Arrange);
  return divisor->type.is_scalar() ||
         (arrange && 4 * registers_of(arrange->operand(0)->type) <= count);
}

// The divisor of a sigmoid, which is positive.
bool is_one_plus_exponential(const Value* divisor) {
  const Op* sum = divisor->defined_by(OpKind::Add);
  return sum && constant_number(sum->operand(1)) == 1.0 &&
         (sum->operand(0)->defined_by(OpKind::Exp) || sum->operand(0)->defined_by(OpKind::Exp2));
}

// Whether all that follows rounds a number under 2^-27 to 0.
bool ignores_tiny(const Value* value, const Uses& uses) {
  return std::ranges::all_of(uses.of(value), [&](const Op* user) {
    if (user->is(OpKind::Min, OpKind::Max)) return ignores_tiny(user->result(), uses);
    if (!user->is(OpKind::Cast)) return user->is(OpKind::Round);
    const DType dtype = user->result()->dtype();
    return is_int(dtype) || is_float8(dtype) || dtype == DType::F16;
  });
}

}  // namespace

int64_t group_size(int64_t count) {
  // Pairs stay together.
  for (int64_t size = std::min(count, kLargestGroup);; --size) {
    if (count % size == 0 && size % 2 == count % 2) return size;
  }
}

bool divides_in_groups(const Op* op, const Target& target) {
  if (!op->is(OpKind::Div) || op->result()->dtype() != DType::F32) return false;
  const int64_t count = registers_of(op->result()->type);
  if (count > kMostUnrolled || group_size(count) < 4) return false;
  if (const auto number = constant_number(op->operand(1))) return is_worth_inverting(*number);
  // AMD's own division has no branch to share. NVIDIA's takes its slow side for a dividend of 0.
  return is_shared(op->operand(1), count) || target.has_branching_division;
}

bool shares_long_divisor(const Op* op) {
  const Type& type = op->result()->type;
  const bool floors = op->is(OpKind::FloorDiv, OpKind::Mod) || op->attributes.flag("natural");
  if (!floors || bytes_of(type.dtype) != 8) return false;
  const int64_t count = registers_of(type);
  return count > 1 && !is_constant(op->operand(1)) && is_shared(op->operand(1), count);
}

void divide_group(Tiles& tiles, const Uses& uses, const Op* op, const Expr& array,
                  const Expr& first) {
  Emitter& emit = tiles.emit();
  const int64_t count = registers_of(op->result()->type);
  const int64_t size = group_size(count);
  const Expr divisors = emit.array(DType::F32, size, "divisors");
  emit.unrolled(size, [&](const Expr& k) {
    array.set(first + k, tiles.element(op->operand(0), first + k));
    divisors.set(k, tiles.element(op->operand(1), first + k));
  });
  // What a row shares is a scale, a sum or a norm, and seldom negative.
  const bool is_signed =
      !is_shared(op->operand(1), count) && !is_one_plus_exponential(op->operand(1));
  emit.call({"divide_group", {size, ignores_tiny(op->result(), uses) ? 0 : 1, is_signed ? 1 : 0}},
            {array + first, divisors});
}

}  // namespace tile
