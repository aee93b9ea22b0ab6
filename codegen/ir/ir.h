// The one data structure behind the tile, scheduled and low IR: SSA values, ops and nested blocks.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codegen/ir/attributes.h"
#include "codegen/ir/op_kind.h"
#include "codegen/ir/scalar.h"
#include "codegen/ir/type.h"
#include "codegen/support/error.h"
#include "codegen/support/lists.h"

namespace tile {

struct Block;
struct Op;

struct Value {
  Type type;
  std::string name;        // The user's variable, if any. It need not be unique.
  Op* op = nullptr;        // The op that defines a result.
  Block* owner = nullptr;  // The block that defines an argument.

  DType dtype() const { return type.dtype; }
  // The block that holds the definition.
  Block* block() const;
  // The position among its op's results or its block's arguments.
  int index() const;
  // The defining op if it is of this kind, else null.
  Op* defined_by(OpKind kind) const;
};

using Values = std::vector<Value*>;
using OpList = std::list<std::unique_ptr<Op>>;

struct Op {
  explicit Op(OpKind kind);
  ~Op();

  OpKind kind;
  Values operands;
  std::vector<std::unique_ptr<Value>> results;
  std::vector<std::unique_ptr<Block>> blocks;
  Attributes attributes;
  Location location;
  Block* parent = nullptr;
  OpList::iterator position;  // In parent->ops.

  // Whether it is of any of these kinds.
  bool is(std::same_as<OpKind> auto... kinds) const { return ((kind == kinds) || ...); }
  Value* operand(size_t i) const { return operands.at(i); }
  Value* result(size_t i = 0) const { return results.at(i).get(); }
  Values result_values() const;
  Block& body(size_t i = 0) const { return *blocks.at(i); }

  Value* add_result(Type type, std::string name = {});
  Block& add_block();

  // Destroys the op, whose results must be unused.
  void erase();
  void move_before(Op* other);
  // Whether this op is `other`, or stands in one of its blocks at any depth.
  bool is_within(const Op* other) const;
};

struct Block {
  std::vector<std::unique_ptr<Value>> arguments;
  OpList ops;
  Op* parent = nullptr;  // Null for a function's body.

  Value* argument(size_t i) const { return arguments.at(i).get(); }
  Value* add_argument(Type type, std::string name = {});
  Op* insert(OpList::iterator before, std::unique_ptr<Op> op);
  Op* last() const { return ops.back().get(); }

  // The ops as they stand now, for a loop that adds or erases some.
  std::vector<Op*> snapshot() const;
  // The op of this block that is or holds `op`; null if there is none.
  Op* ancestor_of(Op* op) const;
};

// An identity for tile dimensions. attributes.def says where its block size comes from.
struct Axis {
  std::string name;  // Unique in the function.
  Attributes attributes;
};

// One top-level loop of a spec: one kernel. Its body holds the params, tensors and scalars, and
// then the grid. attributes.def has its attributes.
struct Function {
  std::string name;
  Attributes attributes;
  std::vector<Axis> axes;
  std::vector<std::string> files;
  std::unique_ptr<Block> body = std::make_unique<Block>();

  std::vector<Op*> params() const;
  // Empty if it is not known.
  std::string file_of(Location location) const;
};

// Names the parts of a `for`.
struct ForOp {
  static constexpr size_t kBounds = 3;
  Op* op;

  Value* begin() const { return op->operand(0); }
  Value* end() const { return op->operand(1); }
  Value* step() const { return op->operand(2); }
  Value* index() const { return op->body().argument(0); }
  bool is_while() const { return op->attributes.flag("while"); }
  size_t carried_count() const { return op->results.size(); }
  Value*& initial(size_t i) const { return op->operands.at(kBounds + i); }
  Values initials() const { return {op->operands.begin() + kBounds, op->operands.end()}; }
  Value* carried(size_t i) const { return op->body().argument(1 + i); }
  Value*& yielded(size_t i) const { return op->body().last()->operands.at(i); }
};

// What one block of its op yields for a result.
inline Value* yielded_for(const Value* result, size_t block = 0) {
  return result->op->body(block).last()->operand(result->index());
}

// No axis has this many lanes. A `sort` finds it added to the position of each padding lane.
inline constexpr int kPaddingBit = 1 << 30;

// Visits every op, each before those in its blocks. The visitor may add ops, which are not visited,
// but may not erase any.
void walk(const Block& block, const std::function<void(Op*)>& visit);

// Every op that is of this kind, or passes this test, in the order of `walk`.
using OpTest = std::function<bool(Op*)>;
std::vector<Op*> find_all(const Block& block, OpKind kind);
std::vector<Op*> find_all(const Block& block, const OpTest& test);
// Whether `find_all` would find any.
bool has_op(const Block& block, OpKind kind);
bool has_op(const Block& block, const OpTest& test);

// The elementwise op that an op's {combine} names.
OpKind combine_of(const Op* op);

// Whether the op, or any op inside it, has one of these traits. A `yield` does not count.
bool has_effect(const Op* op, unsigned traits = kWrites | kPinned);

// The value of an integer or bool constant, of any shape.
std::optional<int64_t> constant_int(const Value* value);

// The value of any constant.
std::optional<double> constant_number(const Value* value);
inline bool is_constant(const Value* value) { return value->op && value->op->is(OpKind::Constant); }
// The {value} of a `constant`, and the {fill} of a `mask`.
Scalar value_of(const Op* constant);
Scalar fill_of(const Op* mask);

}  // namespace tile
