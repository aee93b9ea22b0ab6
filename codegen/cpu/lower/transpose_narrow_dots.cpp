// Vectors run along a dot's columns, so a tall dot with few live ones wastes most lanes, and so
// does all that is done to its result. Such a dot becomes its transpose, b.T @ a.T, and takes with
// it every tile that it meets lane for lane.
#include <unordered_set>

#include "codegen/cpu/lower/extents.h"
#include "codegen/cpu/lower/steps.h"
#include "codegen/ir/builder.h"

namespace tile::cpu {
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

  void run() {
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
      if (op->is(OpKind::Dot)) std::swap(op->operands[0], op->operands[1]);
      if (op->is(OpKind::Mask)) transpose_mask(op);
    }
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

  static void transpose_mask(Op* mask) {
    const int64_t row = mask->result()->type.rank() - 2;
    const int64_t dim = mask->attributes.integer("dim");
    if (dim >= row) mask->attributes.set("dim", dim == row ? row + 1 : row);
  }

  std::vector<Op*> ops_;
  std::unordered_set<Value*> transposed_;
};

bool is_narrow(const Op* dot, const Extents& extents) {
  constexpr int64_t kMostColumns = 16;
  const Type& type = dot->result()->type;
  const int64_t columns = type.shape.back().size;
  const Value* live = extents.of(dot->result()).back();
  const bool may_be_few = columns < kMostColumns || (live && constant_int(live) != columns);
  return may_be_few && columns > 1 && columns <= kMostColumns &&
         type.size(type.rank() - 2) >= 2 * kMostColumns;
}

}  // namespace

void transpose_narrow_dots(Function& function) {
  for (const Op* dot : find_all(*function.body, OpKind::Dot)) {
    if (is_narrow(dot, Extents(function))) Transposer(*function.body, dot->result()).run();
  }
}

}  // namespace tile::cpu
