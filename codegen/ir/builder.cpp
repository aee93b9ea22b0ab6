#include "codegen/ir/builder.h"

#include <utility>

namespace tile {

Value* fold_identity(OpKind kind, const Values& operands) {
  if (kind == OpKind::Select) {
    const auto test = constant_int(operands[0]);
    return test ? operands[*test != 0 ? 1 : 2] : nullptr;
  }
  if (operands.size() != 2) return nullptr;
  Value* other = operands[0];
  Value* fixed = operands[1];
  if (has_trait(kind, kCommutes) && constant_int(other)) std::swap(other, fixed);
  const auto number = constant_int(fixed);
  const bool is_true = number == 1 && fixed->dtype() == DType::Bool;
  switch (kind) {
    case OpKind::Add:
    case OpKind::Sub:
    case OpKind::Xor:
    case OpKind::Shl:
    case OpKind::Shr: return number == 0 ? other : nullptr;
    case OpKind::Mul: return number == 1 ? other : number == 0 ? fixed : nullptr;
    case OpKind::Div:
    case OpKind::FloorDiv: return number == 1 ? other : nullptr;
    case OpKind::And: return is_true ? other : number == 0 ? fixed : nullptr;
    case OpKind::Or: return is_true ? fixed : number == 0 ? other : nullptr;
    default: return nullptr;
  }
}

Builder Builder::at_start(Block& block, Location location) {
  Builder builder(block, location);
  builder.point_ = block.ops.begin();
  return builder;
}

Op* Builder::insert(std::unique_ptr<Op> op) { return block_->insert(point_, std::move(op)); }

Op* Builder::create(OpKind kind, Values operands, const std::vector<Type>& results,
                    Attributes attributes) {
  Op* op = insert(std::make_unique<Op>(kind));
  op->operands = std::move(operands);
  op->attributes = std::move(attributes);
  op->location = location;
  for (const Type& type : results) op->add_result(type);
  return op;
}

Value* Builder::value(OpKind kind, Values operands, Type type, Attributes attributes) {
  return create(kind, std::move(operands), {}, std::move(attributes))->add_result(std::move(type));
}

Value* Builder::constant(Scalar value, Type type) {
  Attributes attributes{{"value", to_attribute(value, type.dtype)}};
  return this->value(OpKind::Constant, {}, std::move(type), std::move(attributes));
}

Value* Builder::integer(int64_t number, DType dtype) {
  return constant(convert(Scalar::of_int(number), DType::I64, dtype), Type::scalar(dtype));
}

Value* Builder::real(double number, DType dtype) {
  return constant(convert(Scalar::of_float(number), DType::F64, dtype), Type::scalar(dtype));
}

Value* Builder::apply(OpKind kind, Values operands) {
  const DType dtype = has_trait(kind, kCompares) ? DType::Bool : operands.back()->dtype();
  return elementwise(kind, std::move(operands), dtype);
}

Value* Builder::cast(Value* operand, DType dtype) {
  return operand->dtype() == dtype ? operand : elementwise(OpKind::Cast, {operand}, dtype);
}

Value* Builder::natural(OpKind kind, Value* a, Value* b) {
  if (kind == OpKind::Rem && constant_int(b) == 1) return integer(0, a->dtype());
  Value* result = apply(kind, {a, b});
  if (result != a && result->defined_by(kind)) result->op->attributes.set("natural", 1);
  return result;
}

Value* Builder::elementwise(OpKind kind, Values operands, DType dtype) {
  Type type = Type::scalar(dtype);
  std::vector<Scalar> constants;
  for (const Value* operand : operands) {
    if (operand->type.is_tile()) type = operand->type.with(dtype);
    if (is_constant(operand)) constants.push_back(value_of(operand->op));
  }
  if (constants.size() == operands.size()) {
    return constant(evaluate(kind, operands.back()->dtype(), dtype, constants), type);
  }
  if (Value* same = fold_identity(kind, operands); same && same->type == type) return same;
  return value(kind, std::move(operands), type);
}

Value* Builder::arrange(Value* operand, const Ints& dims, Shape shape) {
  bool unchanged = shape == operand->type.shape;
  for (size_t i = 0; i < dims.size(); ++i) unchanged &= std::cmp_equal(dims[i], i);
  if (unchanged) return operand;
  return value(OpKind::Arrange, {operand}, Type::tile(operand->dtype(), std::move(shape)),
               {{"dims", dims}});
}

Value* Builder::reduce(Value* tile, int64_t dim, OpKind combine) {
  Type type = tile->type;
  type.shape.erase(type.shape.begin() + dim);
  return value(OpKind::Reduce, {tile}, type,
               {{"dim", dim}, {"combine", std::string(name_of(combine))}});
}

Op* Builder::loop(Value* begin, Value* end, Value* step, const Values& initial,
                  const LoopBody& body) {
  Op* op = create(OpKind::For, {begin, end, step});
  Block& block = op->add_block();
  Value* index = block.add_argument(begin->type);
  Values carried;
  for (Value* value : initial) {
    op->operands.push_back(value);
    op->add_result(value->type, value->name);
    carried.push_back(block.add_argument(value->type, value->name));
  }
  Builder inside(block, location);
  inside.create(OpKind::Yield, body(inside, index, carried));
  return op;
}

Op* Builder::branch(Value* condition, const Branch& then, const Branch& otherwise) {
  Op* op = create(OpKind::If, {condition});
  for (const Branch* side : {&then, &otherwise}) {
    Builder inside(op->add_block(), location);
    inside.create(OpKind::Yield, (*side)(inside));
  }
  for (const Value* value : op->body().last()->operands) op->add_result(value->type, value->name);
  return op;
}

void Builder::when(Value* condition, const std::function<void(Builder&)>& then) {
  if (const auto known = constant_int(condition)) {
    if (*known != 0) then(*this);
    return;
  }
  const auto build = [&](Builder& inside) {
    then(inside);
    return Values{};
  };
  branch(condition, build, [](Builder&) { return Values{}; });
}

}  // namespace tile
