// Which lanes of each tile anything depends on. Loops stop there, so padding costs no time.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "codegen/ir/ir.h"
#include "codegen/ir/scalar.h"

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
  // Lanes from `count` on hold `fill`. With no count, every lane does.
  struct Padding {
    Value* count;
    Scalar fill;
  };

  std::optional<Padding> padding(const Value* value, int64_t dim);
  std::optional<Padding> find_padding(Op* op, int64_t dim);
  std::optional<Padding> elementwise_padding(const Op* op, int64_t dim);
  Value* count_before(const Value* tile, int64_t dim, Scalar fill);
  void find_folded(const Op* op);

  void need(const Value* value, Values extents);
  void propagate(Op* op);
  void propagate_result(Op* op, Values extents);
  void propagate_control(Op* op);
  bool is_available(const Value* scalar, Op* user) const;

  std::unordered_map<const Op*, size_t> order_;
  std::map<std::pair<const Value*, int64_t>, std::optional<Padding>> paddings_;
  std::unordered_map<const Op*, Value*> folded_;
  std::unordered_map<const Value*, Values> needed_;
  bool changed_ = false;
};

}  // namespace tile::cpu
