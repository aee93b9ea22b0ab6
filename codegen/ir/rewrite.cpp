#include "codegen/ir/rewrite.h"

#include <algorithm>
#include <unordered_set>

namespace tile {
namespace {

class Liveness {
 public:
  explicit Liveness(const Block& root) : root_(&root) {
    walk(root, [&](Op* op) {
      if (op->blocks.empty() && has_effect(op)) keep(op);
      if (op->is(OpKind::Grid)) keep(op);
      if (op->is(OpKind::Update)) keep(op->result());
    });
    // A work list, since a chain of ops may be too long for recursion.
    while (!pending_.empty()) {
      Value* value = pending_.back();
      pending_.pop_back();
      keep_sources(value);
    }
  }

  void sweep(Block& block) const {
    for (Op* op : block.snapshot()) {
      if (!ops_.contains(op) && !op->is(OpKind::Yield)) {
        op->erase();
        continue;
      }
      for (const auto& inner : op->blocks) sweep(*inner);
      if (op->blocks.empty()) continue;
      for (int i = static_cast<int>(op->results.size()) - 1; i >= 0; --i) {
        if (!values_.contains(op->result(i))) drop_result(op, i);
      }
    }
  }

 private:
  static void drop_result(Op* op, int i) {
    const auto drop = [](auto& list, size_t at) { list.erase(std::next(list.begin(), at)); };
    drop(op->results, i);
    for (const auto& block : op->blocks) drop(block->last()->operands, i);
    if (op->is(OpKind::For)) {
      drop(op->operands, ForOp::kBounds + i);
      drop(op->body().arguments, 1 + i);
    }
  }

  void keep(Op* op) {
    if (!op || !root_->ancestor_of(op) || !ops_.insert(op).second) return;
    const size_t needed = op->is(OpKind::For) ? ForOp::kBounds : op->operands.size();
    for (size_t i = 0; i < needed; ++i) keep(op->operand(i));
    if (op->is(OpKind::For) && ForOp{op}.is_while()) keep(op->result(0));
    // The tiles of a scan or a fold are combined together.
    if (has_trait(op->kind, kWhole) || op->is(OpKind::Scan)) {
      for (Value* result : op->result_values()) keep(result);
    }
    keep(op->parent->parent);
  }

  void keep(Value* value) {
    if (values_.insert(value).second) pending_.push_back(value);
  }

  void keep_sources(Value* value) {
    if (!value->op) {
      const Op* owner = value->owner->parent;
      if (owner->is(OpKind::For) && value->index() > 0) keep(owner->result(value->index() - 1));
      return;
    }
    keep(value->op);
    for (const auto& block : value->op->blocks) keep(block->last()->operand(value->index()));
    if (value->op->is(OpKind::For)) keep(ForOp{value->op}.initial(value->index()));
  }

  const Block* root_;
  std::unordered_set<const Op*> ops_;
  std::unordered_set<const Value*> values_;
  Values pending_;
};

}  // namespace

Uses::Uses(const Block& block) {
  walk(block, [&](Op* op) {
    for (const Value* operand : op->operands) users_[operand].push_back(op);
  });
}

const std::vector<Op*>& Uses::of(const Value* value) const {
  static const std::vector<Op*> none;
  const auto found = users_.find(value);
  return found == users_.end() ? none : found->second;
}

Value* ValueMap::operator()(Value* value) const {
  const auto found = map_.find(value);
  return found == map_.end() ? value : found->second;
}

Values ValueMap::operator()(const Values& values) const { return mapped(values, std::cref(*this)); }

void replace_uses(Value* from, Value* to) {
  walk(*from->block(), [&](Op* op) { std::ranges::replace(op->operands, from, to); });
}

void replace_op(Op* op, const Values& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]->name.empty()) results[i]->name = op->result(i)->name;
    replace_uses(op->result(i), results[i]);
  }
  op->erase();
}

Op* clone(Builder& builder, const Op* op, ValueMap& map) {
  Op* copy = builder.create(op->kind, map(op->operands), {}, op->attributes);
  copy->location = op->location;
  for (const auto& block : op->blocks) {
    Builder inside(copy->add_block());
    for (const auto& argument : block->arguments) {
      map.set(argument.get(), inside.block().add_argument(argument->type, argument->name));
    }
    for (const auto& inner : block->ops) clone(inside, inner.get(), map);
  }
  for (const auto& result : op->results) {
    map.set(result.get(), copy->add_result(result->type, result->name));
  }
  return copy;
}

Values clone_ops(Builder& builder, const Block& block, ValueMap& map) {
  for (const Op* op : block.snapshot()) {
    if (op->is(OpKind::Yield)) return map(op->operands);
    clone(builder, op, map);
  }
  return {};
}

std::unique_ptr<Block> clone_body(const Block& body) {
  auto copy = std::make_unique<Block>();
  Builder builder(*copy);
  ValueMap map;
  clone_ops(builder, body, map);
  return copy;
}

Function clone(const Function& function) {
  return {function.name, function.attributes, function.axes, function.files,
          clone_body(*function.body)};
}

void remove_dead_code(Block& block) { Liveness(block).sweep(block); }

}  // namespace tile
