#include "codegen/analysis/bit_fields.h"

#include <bit>
#include <cmath>

namespace tile {
namespace {

using Field = std::optional<BitField>;

constexpr int64_t kWidest = 16;
constexpr int64_t kLargestBias = 1 << kWidest;
constexpr int kMostOps = 8;

int64_t bits_of(DType dtype) { return int64_t{8} * bytes_of(dtype); }
int64_t half_of(const BitField& field) { return int64_t{1} << (field.width - 1); }
int64_t greatest(const BitField& field) { return field.bias + 2 * half_of(field) - 1; }

bool is_unsigned(const BitField& field) { return field.flip == 0 && field.bias == 0; }
bool is_signed(const BitField& field) {
  return field.flip == half_of(field) && field.bias == -field.flip;
}

// Some of the bits of a field, read with a sign or without.
Field part_of(const BitField& field, int64_t shift, int64_t width, bool has_sign) {
  if (width < 1 || shift + width > field.width || !(is_unsigned(field) || is_signed(field)))
    return std::nullopt;
  const int64_t flip = has_sign ? int64_t{1} << (width - 1) : 0;
  return BitField{field.source, field.shift + shift, width, flip, -flip};
}

bool fits(const BitField& field, DType dtype) {
  const auto holds = [&](int64_t number) {
    return (number >= 0 || is_signed_int(dtype)) &&
           convert(Scalar::of_int(number), DType::I64, dtype).as_int() == number;
  };
  return holds(field.bias) && holds(greatest(field));
}

// The whole number that an `add` or a `sub` adds to its first operand.
std::optional<int64_t> addend_of(const Op* op) {
  const auto number =
      op && op->is(OpKind::Add, OpKind::Sub) ? constant_number(op->operand(1)) : std::nullopt;
  if (!number || std::abs(*number) > kLargestBias || *number != std::trunc(*number))
    return std::nullopt;
  return static_cast<int64_t>(op->is(OpKind::Add) ? *number : -*number);
}

Field field_of(const Value* value, int budget);

// where(x >= 8, x - 16, x), or where(x < 8, x, x - 16).
Field extended_by_sign(const Op& select, int budget) {
  const Op* test = select.operand(0)->op;
  if (!test || !test->is(OpKind::Lt, OpKind::Le)) return std::nullopt;
  const bool tests_high = is_constant(test->operand(0));
  const Value* x = test->operand(tests_high ? 1 : 0);
  const Op* lowered = select.operand(tests_high ? 1 : 2)->op;
  const Field field = x == select.operand(tests_high ? 2 : 1) ? field_of(x, budget) : std::nullopt;
  if (!field || !is_unsigned(*field)) return std::nullopt;
  const int64_t half = half_of(*field);
  const int64_t bound = test->is(OpKind::Le) == tests_high ? half : half - 1;
  const bool extends = constant_int(test->operand(tests_high ? 0 : 1)) == bound &&
                       addend_of(lowered) == -2 * half && lowered->operand(0) == x;
  return extends ? part_of(*field, 0, field->width, true) : std::nullopt;
}

Field shifted_right(const Op& op, int64_t by, int budget) {
  const DType dtype = op.result()->dtype();
  const Op* left = op.operand(0)->defined_by(OpKind::Shl);
  const int64_t dropped = left ? constant_int(left->operand(1)).value_or(INT32_MAX) : INT32_MAX;
  if (dropped <= by) {
    const Field field = field_of(left->operand(0), budget);
    return field ? part_of(*field, by - dropped, bits_of(dtype) - by, is_signed_int(dtype)) : field;
  }
  const Field field = field_of(op.operand(0), budget);
  return field ? part_of(*field, by, field->width - by, is_signed(*field)) : field;
}

// It may not fit the op's dtype.
Field before_wrapping(const Op& op, int budget) {
  if (op.is(OpKind::Select)) return extended_by_sign(op, budget);
  if (!op.is(OpKind::Cast, OpKind::Add, OpKind::Sub, OpKind::And, OpKind::Xor, OpKind::Shr))
    return std::nullopt;
  const int64_t number = constant_int(op.operands.back()).value_or(-1);
  if (op.is(OpKind::Shr)) return number < 0 ? std::nullopt : shifted_right(op, number, budget);
  Field field = field_of(op.operand(0), budget);
  if (!field || op.is(OpKind::Cast)) return field;
  if (const auto addend = addend_of(&op)) {
    field->bias += *addend;
    return field;
  }
  if (number < 0 || number >= 2 * half_of(*field)) return std::nullopt;
  if (op.is(OpKind::Xor) && field->bias == 0) {
    field->flip ^= number;
    return field;
  }
  const bool keeps_low_bits = op.is(OpKind::And) && (number & (number + 1)) == 0;
  return keeps_low_bits ? part_of(*field, 0, std::popcount(static_cast<uint64_t>(number)), false)
                        : std::nullopt;
}

Field field_of(const Value* value, int budget) {
  const DType dtype = value->dtype();
  if (!is_int(dtype)) return std::nullopt;
  const Field field = value->op && budget > 0 ? before_wrapping(*value->op, budget - 1) : Field();
  if (field && fits(*field, dtype)) return field;
  if (bits_of(dtype) > 32) return std::nullopt;
  return part_of({value, 0, bits_of(dtype)}, 0, bits_of(dtype), is_signed_int(dtype));
}

}  // namespace

std::optional<BitField> as_bit_field(const Value* value) {
  int64_t moved = 0;
  if (value->dtype() == DType::F32) {
    if (const auto addend = addend_of(value->op)) {
      moved = *addend;
      value = value->op->operand(0);
    }
    if (!value->defined_by(OpKind::Cast)) return std::nullopt;
    value = value->op->operand(0);
  }
  Field field = field_of(value, kMostOps);
  if (!field || field->width > kWidest) return std::nullopt;
  field->bias += moved;
  return field;
}

}  // namespace tile
