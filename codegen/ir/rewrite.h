// Finding uses, replacing values and copying ops.
#pragma once

#include <unordered_map>

#include "codegen/ir/builder.h"
#include "codegen/ir/ir.h"

namespace tile {

// The users of each value, as they stood when this was built. An op that uses a value twice is
// listed twice.
class Uses {
 public:
  explicit Uses(const Block& block);
  const std::vector<Op*>& of(const Value* value) const;
  // The user, if there is exactly one use; else null.
  Op* only(const Value* value) const { return of(value).size() == 1 ? of(value)[0] : nullptr; }

 private:
  std::unordered_map<const Value*, std::vector<Op*>> users_;
};

// Old values to new. A value with no entry maps to itself.
class ValueMap {
 public:
  void set(const Value* from, Value* to) { map_[from] = to; }
  bool has(const Value* value) const { return map_.contains(value); }
  Value* operator()(Value* value) const;
  Values operator()(const Values& values) const;

 private:
  std::unordered_map<const Value*, Value*> map_;
};

void replace_uses(Value* from, Value* to);

// Replaces the op's results and erases it. A replacement with no name inherits one.
void replace_op(Op* op, const Values& results);

// Copies the op and its blocks, and adds each value that it defines to the map.
Op* clone(Builder& builder, const Op* op, ValueMap& map);

// Copies a block's ops, whose arguments must be mapped, and returns what it yields.
Values clone_ops(Builder& builder, const Block& block, ValueMap& map);

std::unique_ptr<Block> clone_body(const Block& body);
Function clone(const Function& function);

// Removes what has no effect and feeds none, carried values included.
void remove_dead_code(Block& block);

}  // namespace tile
