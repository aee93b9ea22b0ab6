#include "codegen/ir/formula.h"

#include <array>

namespace tile {

Value* Expr::build(Builder& at, DType dtype) const {
  return value ? value : at.constant(convert(number_, number_dtype_, dtype), Type::scalar(dtype));
}

Expr Expr::named(const std::string& name) const {
  if (value && value->name.empty() && !known()) value->name = name;
  return *this;
}

Expr Expr::bits_as(DType other) const {
  return {builder, builder->value(OpKind::Bitcast, {value}, value->type.with(other))};
}

Expr Expr::unless(Expr condition, Expr other) const {
  if (!condition.value) return condition.known() == 0 ? *this : other;
  Builder& at = *condition.builder;
  const DType chosen = value ? dtype() : other.dtype();
  return {&at, at.apply(OpKind::Select, {at.cast(condition.value, DType::Bool),
                                         other.build(at, chosen), build(at, chosen)})};
}

Expr Expr::operator[](Expr index) const {
  const Values operands{value, index.build(*builder, DType::I32)};
  return {builder, builder->value(OpKind::Read, operands, Type::scalar(dtype()))};
}

void Expr::set(Expr index, Expr element) const {
  builder->create(OpKind::Write, {value, index.build(*builder, DType::I32), like(element).value});
}

Expr Expr::combine(OpKind kind, Expr a, Expr b) {
  Builder* at = a.value ? a.builder : b.builder;
  if (!at) {
    TILE_CHECK(is_int(a.number_dtype_) && is_int(b.number_dtype_), "a float needs a dtype");
    return evaluate(kind, DType::I64, DType::I64, std::array{a.number_, b.number_}).as_int();
  }
  if (a.value && a.value->type.kind == TypeKind::Pointer) {
    if (b.known() == 0) return a;
    return {at, at->value(OpKind::Offset, {a.value, b.build(*at, DType::I32)}, a.value->type)};
  }
  const bool b_decides = !a.value || (b.value && bytes_of(b.dtype()) > bytes_of(a.dtype()));
  const DType dtype = (b_decides ? b : a).dtype();
  Value* x = at->cast(a.build(*at, dtype), dtype);
  Value* y = at->cast(b.build(*at, dtype), dtype);
  const bool is_natural = (kind == OpKind::Div || kind == OpKind::Rem) && !is_float(dtype);
  return {at, is_natural ? at->natural(kind, x, y) : at->apply(kind, {x, y})};
}

Value* lane_indices(Builder& builder, const Shape& shape, int64_t dim, DType dtype) {
  Ints dims(shape.size(), -1);
  dims[dim] = 0;
  Value* lanes = builder.value(OpKind::Iota, {}, Type::tile(dtype, {shape[dim]}));
  return builder.arrange(lanes, dims, shape);
}

}  // namespace tile
