#include "codegen/trace/host/builder.h"

#include <algorithm>

#include "codegen/ir/post_order.h"

namespace tile::host {
namespace {

bool belongs_in_prologue(const Op* op) {
  if (op->results.empty()) return op->is(OpKind::Guard);
  return is_argument(op->result()) || !is_tensor(op->result());
}

bool wraps(OpKind kind, int64_t a, int64_t b) {
  int64_t unused = 0;
  switch (kind) {
    case OpKind::Add: return __builtin_add_overflow(a, b, &unused);
    case OpKind::Sub: return __builtin_sub_overflow(a, b, &unused);
    case OpKind::Mul: return __builtin_mul_overflow(a, b, &unused);
    case OpKind::FloorDiv: return a == INT64_MIN && b == -1;
    case OpKind::Neg:
    case OpKind::Abs: return a == INT64_MIN;
    default: return false;
  }
}

}  // namespace

Scalar evaluate_exactly(OpKind kind, DType from, DType to, std::span<const Scalar> operands) {
  if (from == DType::I64 && wraps(kind, operands.front().bits, operands.back().bits)) {
    throw Untraceable(kPasses64Bits);
  }
  return evaluate(kind, from, to, operands);
}

HostBuilder::HostBuilder(Program& program) : program_(program) {
  OpList& ops = program.body->ops;
  if (ops.empty()) Builder(*program.body).create(OpKind::Return, {});
  Op* first_step = nullptr;
  for (Op* op : program.body->snapshot()) {
    if (!belongs_in_prologue(op)) {
      if (!first_step) first_step = op;
      continue;
    }
    if (first_step) op->move_before(first_step);
    adopt(op);
  }
}

Builder HostBuilder::prologue() const {
  return last_of_prologue_ ? Builder::after(last_of_prologue_) : Builder::at_start(*program_.body);
}

Op* HostBuilder::adopt(Op* op) {
  last_of_prologue_ = op;
  const auto add = [&](Value* value, Scalar hint, bool is_from_number) -> Node& {
    return nodes_.emplace(value, Node{nodes_.size(), hint, is_from_number}).first->second;
  };
  if (op->is(OpKind::Guard)) {
    learn(op->operand(0), op->operand(1));
  } else if (op->is(OpKind::TensorArgument)) {
    const Ints& hints = op->attributes.ints("hints");
    for (size_t i = 0; i < hints.size(); ++i) add(op->result(i + 1), {hints[i]}, false);
  } else if (op->is(OpKind::NumberArgument)) {
    add(op->result(), value_of(op), true);
  } else if (op->is(OpKind::Constant)) {
    const DType dtype = op->result()->dtype();
    const Scalar number = value_of(op);
    const auto [first, is_new] = constants_.try_emplace({dtype, number.bits}, op->result());
    add(op->result(), number, false).equal = is_new ? nullptr : first->second;
  } else {
    const DType dtype = op->result()->dtype();
    add(op->result(),
        evaluate(op->kind, op->operands.back()->dtype(), dtype, hints_of(op->operands)),
        std::ranges::any_of(op->operands, [&](Value* each) { return is_from_number(each); }));
    for (const Value* operand : op->operands) nodes_.at(operand).is_used = true;
    expressions_.try_emplace({op->kind, dtype, op->operands}, op->result());
  }
  return op;
}

Op* HostBuilder::add_argument(OpKind kind, const std::vector<Type>& results,
                              Attributes attributes) {
  return adopt(prologue().create(kind, {}, results, std::move(attributes)));
}

Value* HostBuilder::constant(Scalar number, DType dtype) {
  const auto found = constants_.find({dtype, number.bits});
  if (found != constants_.end()) return found->second;
  return adopt(prologue().constant(number, Type::scalar(dtype))->op)->result();
}

Value* HostBuilder::apply(OpKind kind, DType dtype, Values operands) {
  const Scalar result = evaluate_exactly(kind, operands.back()->dtype(), dtype, hints_of(operands));
  if (std::ranges::all_of(operands, is_constant)) return constant(result, dtype);
  if (has_trait(kind, kCommutes)) {
    std::ranges::sort(operands, {}, [&](const Value* value) {
      return std::pair(is_constant(value), nodes_.at(value).age);
    });
  }
  if (has_trait(kind, kCompares) && operands[0] == operands[1] && !is_float(operands[0]->dtype())) {
    return constant({kind == OpKind::Eq || kind == OpKind::Le ? 1 : 0}, DType::Bool);
  }
  if (Value* same = fold_identity(kind, operands)) return same;
  const auto found = expressions_.find({kind, dtype, operands});
  if (found != expressions_.end()) return found->second;
  return adopt(prologue().create(kind, std::move(operands), {Type::scalar(dtype)}))->result();
}

std::vector<Scalar> HostBuilder::hints_of(const Values& values) const {
  return mapped(values, [&](const Value* value) { return hint(value); });
}

void HostBuilder::guard(Value* value) {
  value = resolve(value);
  if (is_constant(value)) return;
  Value* expected = constant(hint(value), value->dtype());
  adopt(prologue().create(OpKind::Guard, {value, expected}));
}

void HostBuilder::learn(Value* guarded, Value* constant) {
  equate(guarded, constant);
  const Op* test = guarded->defined_by(hint(constant).bits != 0 ? OpKind::Eq : OpKind::Ne);
  if (!test || test->operand(0)->dtype() != DType::I64) return;
  Value* a = test->operand(0);
  Value* b = test->operand(1);
  const bool are_inputs = is_argument(a) && is_argument(b) && a != b;
  if (are_inputs && nodes_.at(a).age < nodes_.at(b).age) std::swap(a, b);
  if (are_inputs || is_constant(b)) equate(a, b);
}

// Most guards fix a test that nothing else uses. To resolve everything again after each of them
// would take quadratic time.
void HostBuilder::equate(Value* value, Value* simpler) {
  Node& node = nodes_.at(value);
  node.equal = simpler;
  if (node.is_used) ++epoch_;
}

Value* HostBuilder::representative(Value* value) const {
  while (Value* equal = nodes_.at(value).equal) value = equal;
  return value;
}

// Null if it must be built again from its operands.
Value* HostBuilder::known_form(Value* value) const {
  value = representative(value);
  if (value->op->operands.empty()) return value;
  const Node& node = nodes_.at(value);
  return node.resolved && node.epoch == epoch_ ? representative(node.resolved) : nullptr;
}

Value* HostBuilder::resolve(Value* value) {
  const auto rebuild = [&](Value* stale) {
    Values operands = mapped(stale->op->operands, [&](Value* x) { return known_form(x); });
    Value* rebuilt = apply(stale->op->kind, stale->dtype(), std::move(operands));
    nodes_.at(stale).resolved = rebuilt;
    nodes_.at(stale).epoch = epoch_;
  };
  in_post_order(value, [&](Value* each) { return known_form(each) != nullptr; }, rebuild);
  return known_form(value);
}

void HostBuilder::resolve_steps() {
  for (Op* step : find_all(*program_.body, std::not_fn(belongs_in_prologue))) {
    for (Value*& operand : step->operands) {
      if (!is_tensor(operand)) operand = resolve(operand);
    }
  }
}

}  // namespace tile::host
