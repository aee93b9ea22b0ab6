#include "codegen/ir/ir.h"

#include <utility>

namespace tile {
namespace {

std::unique_ptr<Value> make_value(Type type, std::string name, Op* op, Block* owner) {
  return std::make_unique<Value>(Value{std::move(type), std::move(name), op, owner});
}

bool any_op(const Block& block, const auto& test) {
  for (const auto& op : block.ops) {
    if (test(op.get())) return true;
    for (const auto& inner : op->blocks) {
      if (any_op(*inner, test)) return true;
    }
  }
  return false;
}

}  // namespace

Block* Value::block() const { return op ? op->parent : owner; }

int Value::index() const {
  const auto& siblings = op ? op->results : owner->arguments;
  int i = 0;
  while (siblings.at(i).get() != this) ++i;
  return i;
}

Op* Value::defined_by(OpKind kind) const { return op && op->is(kind) ? op : nullptr; }

Op::Op(OpKind kind) : kind(kind) {}
Op::~Op() = default;

Values Op::result_values() const {
  return mapped(results, [](const auto& result) { return result.get(); });
}

Value* Op::add_result(Type type, std::string name) {
  return results.emplace_back(make_value(std::move(type), std::move(name), this, nullptr)).get();
}

Block& Op::add_block() {
  Block& block = *blocks.emplace_back(std::make_unique<Block>());
  block.parent = this;
  return block;
}

void Op::erase() { parent->ops.erase(position); }

void Op::move_before(Op* other) {
  other->parent->ops.splice(other->position, parent->ops, position);
  parent = other->parent;
}

bool Op::is_within(const Op* other) const {
  const Op* op = this;
  while (op && op != other) op = op->parent->parent;
  return op != nullptr;
}

Value* Block::add_argument(Type type, std::string name) {
  return arguments.emplace_back(make_value(std::move(type), std::move(name), nullptr, this)).get();
}

Op* Block::insert(OpList::iterator before, std::unique_ptr<Op> op) {
  const auto position = ops.insert(before, std::move(op));
  (*position)->parent = this;
  (*position)->position = position;
  return position->get();
}

std::vector<Op*> Block::snapshot() const {
  return mapped(ops, [](const auto& op) { return op.get(); });
}

Op* Block::ancestor_of(Op* op) const {
  while (op && op->parent != this) op = op->parent->parent;
  return op;
}

std::vector<Op*> Function::params() const { return find_all(*body, OpKind::Param); }

std::string Function::file_of(Location location) const {
  return static_cast<size_t>(location.file) < files.size() ? files[location.file] : "";
}

void walk(const Block& block, const std::function<void(Op*)>& visit) {
  for (Op* op : block.snapshot()) {
    visit(op);
    for (const auto& inner : op->blocks) walk(*inner, visit);
  }
}

std::vector<Op*> find_all(const Block& block, const OpTest& test) {
  std::vector<Op*> found;
  walk(block, [&](Op* op) {
    if (test(op)) found.push_back(op);
  });
  return found;
}

std::vector<Op*> find_all(const Block& block, OpKind kind) {
  return find_all(block, [kind](const Op* op) { return op->is(kind); });
}

bool has_op(const Block& block, const OpTest& test) { return any_op(block, test); }

bool has_op(const Block& block, OpKind kind) {
  return any_op(block, [kind](const Op* op) { return op->is(kind); });
}

OpKind combine_of(const Op* op) {
  const auto kind = parse_op_kind(op->attributes.text("combine"));
  if (!kind) TILE_FAIL("unknown combine ", op->attributes.text("combine"));
  return *kind;
}

bool has_effect(const Op* op, unsigned traits) {
  if (op->is(OpKind::Yield) || op->attributes.flag("pure")) return false;
  for (const auto& block : op->blocks) {
    for (const auto& inner : block->ops) {
      if (has_effect(inner.get(), traits)) return true;
    }
  }
  return has_trait(op->kind, traits);
}

std::optional<int64_t> constant_int(const Value* value) {
  if (!value->defined_by(OpKind::Constant) || is_float(value->dtype())) return std::nullopt;
  return value->op->attributes.integer("value");
}

std::optional<double> constant_number(const Value* value) {
  if (!value->defined_by(OpKind::Constant)) return std::nullopt;
  if (const auto whole = constant_int(value)) return static_cast<double>(*whole);
  return std::get<double>(value->op->attributes.get("value"));
}

Scalar value_of(const Op* constant) {
  return to_scalar(constant->attributes.get("value"), constant->result()->dtype());
}

Scalar fill_of(const Op* mask) {
  return to_scalar(mask->attributes.get("fill"), mask->result()->dtype());
}

}  // namespace tile
