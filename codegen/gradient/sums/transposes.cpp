#include "codegen/gradient/sums/transposes.h"

#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/gradient/reverse/reverse.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

bool swaps_last_two(const Op* op) {
  if (!is_transpose(op) || op->result()->type.rank() < 2) return false;
  Ints dims = op->attributes.ints("dims");
  std::iter_swap(dims.rbegin(), dims.rbegin() + 1);
  return dims == ascending(std::ssize(dims));
}

// Builds the transposes of some values of one block beside them.
class Mirror {
 public:
  explicit Mirror(Block& block) : block_(block) {}

  Value* of(Value* x) {
    if (x->type.is_scalar()) return x;
    Op* op = x->op;
    if (const auto found = std::ranges::find(made_, x, &Pair::first); found != made_.end())
      return found->second;
    if (!op || op->parent != &block_ || !(op->is(Dot, Mask) || is_elementwise(op->kind))) {
      Builder b = op && op->parent == &block_ ? Builder::after(x) : Builder::at_start(block_);
      return transposed(b, x);
    }
    Values operands = op->operands;
    Builder b = Builder::after(op);
    if (op->is(Dot)) {
      operands = {transposed(b, op->operand(1)), transposed(b, op->operand(0)), of(op->operand(2))};
    } else {
      for (Value*& operand : operands) operand = of(operand);
    }
    Attributes attributes = op->attributes;
    const int64_t rank = x->type.rank();
    if (op->is(Mask) && attributes.integer("dim") >= rank - 2)
      attributes.set("dim", 2 * rank - 3 - attributes.integer("dim"));
    Type type = x->type;
    std::iter_swap(type.shape.rbegin(), type.shape.rbegin() + 1);
    made_.emplace_back(x, b.value(op->kind, operands, type, attributes));
    made_.back().second->name = x->name;
    return made_.back().second;
  }

  // Whoever else uses those values gets them from their transposes, so that nothing is computed
  // twice.
  void replace_originals() const {
    for (const auto& [original, mirrored] : made_) {
      Builder b = Builder::after(mirrored);
      replace_uses(original, transposed(b, mirrored));
    }
  }

 private:
  using Pair = std::pair<Value*, Value*>;
  Block& block_;
  std::vector<Pair> made_;
};

void lift(Op* transpose) {
  Mirror mirror(*transpose->parent);
  Value* direct = mirror.of(transpose->operand(0));
  mirror.replace_originals();
  replace_op(transpose, {direct});
}

// The operands of a term that hold its dots.
Values beneath(const Op* op) {
  if (!op) return {};
  if (op->is(Add)) return op->operands;
  if (op->is(Mul) && op->operand(1)->type.is_scalar()) return {op->operand(0)};
  if (op->is(Select) && constant_number(op->operand(2)) == 0.0) return {op->operand(1)};
  return op->is(Mask, Cast) || is_transpose(op) ? Values{op->operand(0)} : Values{};
}

void untranspose(Value* term) {
  if (swaps_last_two(term->op) && !dots_of_term(term).empty()) return lift(term->op);
  for (Value* part : beneath(term->op)) untranspose(part);
}

}  // namespace

Ops dots_of_term(const Value* term) {
  if (is_dot(term->op)) return constant_number(term->op->operand(2)) == 0.0 ? Ops{term->op} : Ops{};
  Ops all;
  for (const Value* part : beneath(term->op)) {
    const Ops dots = dots_of_term(part);
    if (dots.empty()) return {};
    all.insert(all.end(), dots.begin(), dots.end());
  }
  return all;
}

void untranspose_sums(Function& function) {
  for (const Op* sum : find_all(*function.body, is_sum)) untranspose(sum->operand(1));
}

void lift_transposes(Function& function) {
  // One mirror for all, since they share what they come from.
  std::map<Block*, Ops> by_block;
  for (const Op* dot : find_all(*function.body, Dot)) {
    Op* left = dot->operand(0)->op;
    if (swaps_last_two(left) && comes_from_dot(left->operand(0)) &&
        !contains(by_block[left->parent], left))
      by_block[left->parent].push_back(left);
  }
  for (const auto& [block, transposes] : by_block) {
    Mirror mirror(*block);
    for (const Op* transpose : transposes) mirror.of(transpose->operand(0));
    mirror.replace_originals();
  }
}

}  // namespace tile::gradient
