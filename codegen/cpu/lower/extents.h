// Which lanes of each tile anything depends on. Loops stop there, so padding costs no time.
#pragma once

#include <unordered_map>

#include "codegen/analysis/padding.h"
#include "codegen/ir/ir.h"

namespace tile::cpu {

// An extent is a scalar of the tile IR that counts leading lanes; null stands for all of them.
class Extents {
 public:
  explicit Extents(const Function& function);

  // One for each dimension. Each can be computed where the tile is defined.
  Values of(const Value* tile) const;
  // The lanes that a reduction or a dot must fold; the rest change nothing.
  Value* folded(const Op* op) const { return folded_.at(op); }
  bool is_defined_before(const Value* value, Op* user) const;

 private:
  void find_folded(const Op* op, Padding& padding);

  void need(const Value* value, Values extents);
  void propagate(Op* op);
  void propagate_result(Op* op, Values extents);
  void propagate_control(Op* op);
  bool is_available(const Value* scalar, Op* user) const;

  std::unordered_map<const Op*, size_t> order_;
  std::unordered_map<const Op*, Value*> folded_;
  std::unordered_map<const Value*, Values> needed_;
  bool changed_ = false;
};

}  // namespace tile::cpu
