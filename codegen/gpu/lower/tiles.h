#pragma once

#include <unordered_map>
#include <unordered_set>

#include "codegen/gpu/lower/emitter.h"
#include "codegen/gpu/lower/wrapping.h"
#include "codegen/ir/rewrite.h"
#include "codegen/machine/target.h"

namespace tile {

// One thread's share of the values of a scheduled function. A tile is an array of registers, or is
// deferred: its elements are computed inside the loop of its one user.
class Tiles {
 public:
  Tiles(Emitter& emit, const Function& function, const Target& target);

  Emitter& emit() const { return emit_; }

  // The thread's number among those that share the tiles.
  Expr thread;

  // A scalar, or the pointer to an array or to shared memory.
  void bind(const Value* value, const Expr& expr) { bound_[value] = expr; }
  // A result of rank 0 is made in an array of one element too.
  void bind_registers(const Value* value, const Expr& array) {
    bind(value, value->type.is_scalar() ? array[0] : array);
  }
  Expr operator()(const Value* value) const { return bound_.at(value); }

  // Lowers an op whose elements depend on one element of each operand; false for other ops.
  bool lower_pointwise(const Op* op);
  void lower_pin(const Op* op);

  // What register `i` holds; for a scalar, the scalar.
  Expr element(const Value* value, const Expr& i);

  // Before the elements of a tile are asked for in any order: does what goes faster in groups.
  void prepare(const Value* value);

  // If the tile is only a cast of 16-bit floats that lie in pairs, their array.
  std::optional<Expr> pairs_behind(const Value* value) const;

  Expr new_array(const Value* like);
  void write(const Expr& array, const Value* value);
  // An array to read.
  Expr registers(const Value* value);
  // An array that `user` may overwrite.
  Expr owned_registers(const Value* value, const Op* user);
  bool is_array(const Value* value) const { return bound_.contains(value); }

  // The two parts of the coordinate of register `i` along a dimension.
  Expr thread_part(const Type& type, int64_t dim) const;
  static Expr register_part(const Type& type, int64_t dim, const Expr& i);
  Exprs coordinates(const Type& type, const Expr& i) const;

  // Whether that coordinate is below `count`.
  Expr is_live(const Type& type, int64_t dim, Value* count, const Expr& i);
  // Whether this is the first of the threads that hold the same elements.
  Expr is_first_copy(const Type& type);

  // An elementwise op on scalars, under the function's choice of fast or exact math.
  Expr apply(OpKind kind, const Exprs& operands);

 private:
  using GroupUser = std::function<void(const Expr& first, int64_t size)>;

  void choose_deferred(const Block& block);
  void find_divisions(const Value* value, std::vector<const Op*>& found) const;
  std::vector<const Op*> in_groups(const Value* value, const GroupUser& use);
  Expr compute(const Op* op, const Expr& i);
  std::optional<Expr> compute_specially(const Op* op, const Expr& i);

  Emitter& emit_;
  const Function& function_;
  const Target& target_;
  Uses uses_;
  Indices indices_{uses_};
  std::unordered_set<const Op*> deferred_;
  std::unordered_map<const Value*, Expr> bound_;
};

// The number of the register that holds the same element in another layout with the same threads.
// Dimension i of `from` is dimension dims[i] of `to`, or is missing there if that is -1.
Expr map_register(const Layout& from, const Layout& to, const Ints& dims, const Expr& i);
// The register of an `arrange`'s operand that register `i` of its result stands for.
Expr register_before(const Op* arrange, const Expr& i);

}  // namespace tile
