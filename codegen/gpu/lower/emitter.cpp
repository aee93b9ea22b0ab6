#include "codegen/gpu/lower/emitter.h"

namespace tile {

Values Emitter::unwrap(const Exprs& exprs) {
  return mapped(exprs, [&](const Expr& expr) { return unwrap(expr); });
}

Expr Emitter::constant(Scalar value, DType dtype) {
  return wrap(builder().constant(value, Type::scalar(dtype)));
}

Expr Emitter::text(const std::string& letters) {
  return wrap(builder().value(OpKind::Call, {}, Type::pointer(DType::I8),
                              {{"callee", "text"}, {"literal", letters}, {"pure", 1}}));
}

Expr Emitter::apply(OpKind kind, const Exprs& operands) {
  Values values = unwrap(operands);
  if (kind == OpKind::Select) values[0] = builder().cast(values[0], DType::Bool);
  return wrap(builder().apply(kind, values));
}

Expr Emitter::array(DType dtype, int64_t size, const std::string& name) {
  return wrap(builder().value(OpKind::Array, {}, Type::pointer(dtype), {{"size", size}}))
      .named(name);
}

void Emitter::copy(const Expr& to, const Expr& from, int64_t count) {
  if (count <= most_unrolled_) return call({"copy", {count}}, {to, from});
  unrolled(count, [&](const Expr& i) { to.set(i, from[i]); });
}

Op* Emitter::create_call(const Callee& callee, const Exprs& operands) {
  Op* op = builder().create(OpKind::Call, unwrap(operands), {}, {{"callee", callee.name}});
  if (callee.of) op->attributes.set("of", std::string(name_of(*callee.of)));
  if (!callee.immediates.empty()) op->attributes.set("immediates", callee.immediates);
  return op;
}

void Emitter::call(const Callee& callee, const Exprs& operands) { create_call(callee, operands); }

Expr Emitter::call(const Callee& callee, const Exprs& operands, Type result, bool pure) {
  Op* op = create_call(callee, operands);
  if (pure) op->attributes.set("pure", 1);
  return wrap(op->add_result(std::move(result)));
}

void Emitter::unrolled(int64_t count, const LoopBody& body, int64_t step, const char* index) {
  if (count <= step) return body(0);
  loop(0, count, step, count > most_unrolled_ ? 2 : ceil_div(count, step), index, body);
}

void Emitter::loop(const Expr& begin, const Expr& end, const Expr& step, int64_t unroll,
                   const std::string& index, const LoopBody& body) {
  Op* op = builder().loop(unwrap(begin), unwrap(end), unwrap(step), {},
                          [&](Builder& inside, Value* counter, const Values&) {
                            within(inside, [&] { body(wrap(counter).named(index)); });
                            return Values{};
                          });
  op->attributes.set("unroll", unroll);
}

void Emitter::when(const Expr& condition, const Body& then, const Body& otherwise) {
  if (const auto known = condition.known()) {
    if (const Body& taken = *known != 0 ? then : otherwise) taken();
    return;
  }
  const auto side = [&](const Body& body) {
    return [&](Builder& inside) {
      if (body) within(inside, body);
      return Values{};
    };
  };
  builder().branch(unwrap(condition), side(then), side(otherwise));
}

void Emitter::within(const Builder& inside, const Body& body) {
  const Builder outside = std::exchange(builder_, inside);
  body();
  builder_ = outside;
}

}  // namespace tile
