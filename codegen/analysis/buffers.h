#pragma once

#include <unordered_set>

#include "codegen/ir/program.h"

namespace tile {

// What the steps of a program do with each argument and allocation, through any view of it.
class BufferUses {
 public:
  explicit BufferUses(const Program& program);

  bool is_written(const Value* buffer) const { return written_.contains(buffer); }
  // Whether a step is given it in a way that autograd would follow.
  bool is_differentiated(const Value* buffer) const { return differentiated_.contains(buffer); }

 private:
  void note(Value* operand, bool writes);

  std::unordered_set<const Value*> written_;
  std::unordered_set<const Value*> differentiated_;
};

}  // namespace tile
