#include "codegen/passes/transpose_dot.h"

#include <unordered_set>

#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

template <class T>
void swap_last_two(std::vector<T>& items) {
  std::swap(items.at(items.size() - 2), items.back());
}

Value* transposed(Builder b, Value* tile) {
  Ints dims = ascending(tile->type.rank());
  swap_last_two(dims);
  Shape shape = tile->type.shape;
  swap_last_two(shape);
  return b.arrange(tile, dims, shape);
}

// The result whose lanes are those of this operand; else null.
Value* result_like(const Op* user, size_t operand) {
  if (is_elementwise(user->kind) || user->is(OpKind::Mask) ||
      (user->is(OpKind::Dot) && operand == 2)) {
    return user->result();
  }
  if (user->is(OpKind::Yield)) return user->parent->parent->result(operand);
  const bool is_initial = user->is(OpKind::For) && operand >= ForOp::kBounds;
  return is_initial ? user->result(operand - ForOp::kBounds) : nullptr;
}

bool can_transpose(const Value* tile) {
  const Op* op = tile->op;
  return !op || is_elementwise(op->kind) || !op->blocks.empty() ||
         op->is(OpKind::Mask, OpKind::Dot, OpKind::Constant);
}

void transpose_mask(Op* mask) {
  const int64_t row = mask->result()->type.rank() - 2;
  const int64_t dim = mask->attributes.integer("dim");
  if (dim >= row) mask->attributes.set("dim", dim == row ? row + 1 : row);
}

class Transposer {
 public:
  Transposer(const Block& body, Value* first) {
    walk(body, [&](Op* op) { ops_.push_back(op); });
    transposed_.insert(first);
    for (size_t known = 0; known != transposed_.size();) {
      known = transposed_.size();
      for (Op* op : ops_) spread_through(op);
    }
  }

  std::vector<Op*> run() {
    std::vector<Op*> dots;
    for (Value* tile : transposed_) swap_last_two(tile->type.shape);
    for (Op* op : ops_) {
      for (size_t i = 0; i < op->operands.size(); ++i) {
        Value*& operand = op->operands[i];
        const bool wants_transposed = op->is(OpKind::Dot)
                                          ? transposed_.contains(op->result())
                                          : transposed_.contains(result_like(op, i));
        if (operand->type.is_tile() && transposed_.contains(operand) != wants_transposed)
          operand = transposed(Builder::before(op), operand);
      }
      if (op->results.empty() || !transposed_.contains(op->result())) continue;
      if (op->is(OpKind::Dot)) std::swap(dots.emplace_back(op)->operands[0], op->operands[1]);
      if (op->is(OpKind::Mask)) transpose_mask(op);
    }
    return dots;
  }

 private:
  void link(Value* a, Value* b) {
    if (b && a->type.is_tile() && can_transpose(a) &&
        (transposed_.contains(a) || transposed_.contains(b)))
      transposed_.insert({a, b});
  }

  void spread_through(Op* op) {
    for (size_t i = 0; i < op->operands.size(); ++i) link(op->operand(i), result_like(op, i));
    for (size_t i = 0; op->is(OpKind::For) && i < op->results.size(); ++i)
      link(ForOp{op}.carried(i), op->result(i));
  }

  std::vector<Op*> ops_;
  std::unordered_set<Value*> transposed_;
};

// Each copy stands right after its original, and so reads memory at the same time.
Value* compute_transposed(Value* tile, ValueMap& made) {
  if (!tile->type.is_tile() || made.has(tile)) return made(tile);
  const Op* op = tile->op;
  Builder builder = Builder::after(tile);
  if (!op || !(is_elementwise(op->kind) || op->is(OpKind::Mask, OpKind::Constant, OpKind::Arrange,
                                                  OpKind::Load, OpKind::Gather, OpKind::Pick))) {
    made.set(tile, transposed(builder, tile));
    return made(tile);
  }
  Values operands = op->operands;
  for (size_t i = op->is(OpKind::Arrange, OpKind::Pick) ? 1 : 0; i < operands.size(); ++i)
    operands[i] = compute_transposed(operands[i], made);
  Type type = tile->type;
  swap_last_two(type.shape);
  Op* copy = builder.create(op->kind, operands, {type}, op->attributes);
  copy->result()->name = tile->name;
  if (op->is(OpKind::Mask)) transpose_mask(copy);
  if (op->is(OpKind::Arrange, OpKind::Load)) {
    Ints dims = op->attributes.ints("dims");
    swap_last_two(dims);
    copy->attributes.set("dims", dims);
  }
  if (op->is(OpKind::Load))
    std::swap(BoxAccess{copy}.count(type.rank() - 2), BoxAccess{copy}.count(type.rank() - 1));
  made.set(tile, copy->result());
  return copy->result();
}

}  // namespace

std::vector<Op*> transpose_dot(const Block& body, const Op* dot) {
  return Transposer(body, dot->result()).run();
}

Value* compute_transposed(Value* tile) {
  ValueMap made;
  return compute_transposed(tile, made);
}

}  // namespace tile
