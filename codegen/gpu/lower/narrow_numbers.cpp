#include "codegen/gpu/lower/narrow_numbers.h"

#include <algorithm>
#include <cmath>

#include "codegen/analysis/bit_fields.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"

namespace tile {
namespace {

constexpr int64_t kWordBytes = 4;

Ints immediates_of(const BitField& field) { return {field.width, field.flip, field.bias}; }

// The word that holds register `i` of the field's source, and the field's first bit in it.
Exprs place_of(Tiles& tiles, const BitField& field, const Expr& i) {
  const int64_t bytes = bytes_of(field.source->dtype());
  if (!is_in_words(tiles, field.source))
    return {tiles.element(field.source, i).to(DType::U32), field.shift};
  return {tiles.emit().call("word_at", {tiles(field.source), i}, Type::scalar(DType::U32)),
          i % (kWordBytes / bytes) * (8 * bytes) + field.shift};
}

// Whether an f32 tile holds only what was cast from this dtype, or a constant that it has.
bool is_widened_from(const Value* wide, DType dtype) {
  if (is_constant(wide))
    return convert(value_of(wide->op), DType::F32, dtype) == value_of(wide->op);
  const Op* op = wide->op;
  if (op && op->is(OpKind::Arrange)) return is_widened_from(op->operand(0), dtype);
  return op && op->is(OpKind::Cast) && op->operand(0)->dtype() == dtype;
}

// Register `i` of such a tile, as it was before that cast.
Expr narrow_element(Tiles& tiles, const Value* wide, DType dtype, const Expr& i) {
  const Op* op = wide->op;
  if (op->is(OpKind::Constant)) return tiles.emit().constant(value_of(op), dtype);
  if (op->is(OpKind::Cast)) return tiles.element(op->operand(0), i);
  return narrow_element(tiles, op->operand(0), dtype, register_before(op, i));
}

// f32 has over twice the digits of a 16-bit float, so that rounding the result of one of these ops
// twice gives what rounding it once does.
bool compute_pair(Tiles& tiles, const Expr& to, const Value* wide, const Expr& i) {
  const Op* op = wide->op;
  const auto is_narrow = [&](const Value* operand) { return is_widened_from(operand, to.dtype()); };
  if (tiles.is_array(wide) ||
      !op->is(OpKind::Add, OpKind::Sub, OpKind::Mul, OpKind::Min, OpKind::Max, OpKind::Abs) ||
      !std::ranges::all_of(op->operands, is_narrow)) {
    return false;
  }
  Exprs operands{to};
  for (const Value* operand : op->operands) {
    for (const Expr& at : {i, i + 1})
      operands.push_back(narrow_element(tiles, operand, to.dtype(), at));
  }
  tiles.emit().call(cat(name_of(op->kind), "_pair").c_str(), operands);
  return true;
}

// A field goes in the fraction of a 16-bit float, from which a constant of that dtype is taken.
bool convert_pair_of_fields(Tiles& tiles, const Expr& to, const Value* wide, const Expr& i) {
  const auto field = tiles.is_array(wide) ? std::nullopt : as_bit_field(wide);
  const int64_t fraction = to.dtype() == DType::F16 ? 10 : 7;
  if (!field || field->width > fraction || std::abs(field->bias) > int64_t{1} << fraction ||
      !is_in_words(tiles, field->source) || bytes_of(field->source->dtype()) == kWordBytes) {
    return false;
  }
  Ints immediates = immediates_of(*field);
  immediates.push_back(field->shift);
  tiles.emit().call({"pair_of_fields", immediates}, {to, tiles(field->source), i});
  return true;
}

struct Range {
  double least = -kInfinity;
  double greatest = kInfinity;
};

// The constant that a `min` or a `max` has; it may be NaN.
std::optional<double> limit_of(const Value* value) {
  const Op* op = value->op;
  return op && op->is(OpKind::Min, OpKind::Max) ? constant_number(op->operand(1)) : std::nullopt;
}

// Of the lanes that are not NaN, by the clamps that lead to them.
Range range_of(const Value* value) {
  const Op* op = value->op;
  // Rounding keeps 448 and 57344, and so takes nothing beyond them.
  if (op && op->is(OpKind::Cast) && is_float(op->operand(0)->dtype()) && !is_float8(value->dtype()))
    return range_of(op->operand(0));
  const auto limit = limit_of(value);
  if (!limit) return {};
  const Range before = range_of(op->operand(0));
  const auto limited = [&](double x) {
    return op->is(OpKind::Min) ? std::min(x, *limit) : std::max(x, *limit);
  };
  return {limited(before.least), limited(before.greatest)};
}

// The hardware's cast to fp8 stops at the largest number. So after a clamp it needs no mending, and
// does the work of a clamp to just that number.
bool saturate_pair(Tiles& tiles, const Expr& to, const Value* wide, const Expr& i) {
  if (to.dtype() != DType::F8E4M3 && to.dtype() != DType::F8E5M2) return false;
  const double largest = to.dtype() == DType::F8E4M3 ? 448 : 57344;
  if (const Range range = range_of(wide); range.least < -largest || range.greatest > largest)
    return false;
  while (!tiles.is_array(wide) &&
         limit_of(wide) == (wide->defined_by(OpKind::Min) ? largest : -largest)) {
    wide = wide->op->operand(0);
  }
  tiles.emit().call("saturate_pair", {to, tiles.element(wide, i), tiles.element(wide, i + 1)});
  return true;
}

bool widen_pair(Tiles& tiles, const Expr& to, const Value* wide, const Expr& i) {
  const Op* cast = wide->defined_by(OpKind::Cast);
  if (to.dtype() != DType::F16 || !cast || !is_float8(cast->operand(0)->dtype()) ||
      !is_in_words(tiles, cast->operand(0))) {
    return false;
  }
  tiles.emit().call("widen_pair", {to, tiles(cast->operand(0)) + i});
  return true;
}

}  // namespace

bool is_in_words(const Tiles& tiles, const Value* tile) {
  const int64_t bytes = bytes_of(tile->dtype());
  if (!tile->type.is_tile() || !tiles.is_array(tile) || bytes > kWordBytes ||
      registers_of(tile->type) * bytes % kWordBytes != 0) {
    return false;
  }
  if (const Op* pin = tile->defined_by(OpKind::Pin)) return is_in_words(tiles, pin->operand(0));
  Op* load = tile->defined_by(OpKind::Load);
  if (!load) return !tile->defined_by(OpKind::Pick);
  const auto dim = contiguous_dim({load});
  return dim && run_length(tile->type.layout, *dim) * bytes % kWordBytes == 0;
}

std::optional<Expr> widened_element(Tiles& tiles, const Value* tile, const Expr& i) {
  const Type scalar = Type::scalar(DType::F32);
  if (tile->dtype() != DType::F32 || !tile->type.is_tile()) return std::nullopt;
  if (const auto field = as_bit_field(tile))
    return tiles.emit().call({"float_of_field", immediates_of(*field)}, place_of(tiles, *field, i),
                             scalar, true);
  const Value* narrow = tile->defined_by(OpKind::Cast) ? tile->op->operand(0) : tile;
  if ((narrow->dtype() != DType::BF16 && !is_float8(narrow->dtype())) ||
      !is_in_words(tiles, narrow)) {
    return std::nullopt;
  }
  return tiles.emit().call("to_float_at", {tiles(narrow), i}, scalar);
}

void round_pair(Tiles& tiles, const Expr& to, const Value* wide, const Expr& i) {
  const bool is_written = is_float8(to.dtype()) ? saturate_pair(tiles, to, wide, i)
                                                : convert_pair_of_fields(tiles, to, wide, i) ||
                                                      compute_pair(tiles, to, wide, i) ||
                                                      widen_pair(tiles, to, wide, i);
  if (!is_written)
    tiles.emit().call("round_pair", {to, tiles.element(wide, i), tiles.element(wide, i + 1)});
}

}  // namespace tile
