// Every `:` of one length is one axis, and roll_rows can walk an axis only if no tile has it twice,
// and no loop carries it. So in `x[m, :] @ w[:, :]` neither the depth nor the columns could be
// walked, even where their lengths differ: the loop over the depth would carry the columns.
//
// The depth of such a dot gets an axis of its own, along which its operands are computed again. It
// is the function's last, so the columns are rolled first, and the depth inside their loop.
#include <map>

#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/rows/wide_rows.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

class AxisChanger {
 public:
  explicit AxisChanger(Dim axis) : axis_(axis) {}

  // The same tile with the new axis as this dimension; null if it cannot be computed again.
  Value* change(Value* tile, int64_t dim) {
    if (dim < 0 || !tile->type.is_tile()) return tile;
    const auto [entry, is_new] = changed_.try_emplace({tile, dim});
    if (is_new && tile->op) entry->second = compute_again(tile->op, dim);
    return entry->second;
  }

 private:
  Value* compute_again(Op* op, int64_t dim) {
    using enum OpKind;
    if (!is_elementwise(op->kind) && !op->is(Arrange, Mask, Constant, Iota, Load, Gather))
      return nullptr;
    const int64_t before = op->is(Arrange) ? op->attributes.ints("dims")[dim] : dim;
    const Values operands = mapped(op->operands, [&](Value* x) { return change(x, before); });
    if (contains(operands, nullptr)) return nullptr;
    Type type = op->result()->type;
    type.shape[dim] = axis_;
    Value* again = Builder::after(op).value(op->kind, operands, type, op->attributes);
    again->name = op->result()->name;
    return again;
  }

  Dim axis_;
  std::map<std::pair<const Value*, int64_t>, Value*> changed_;
};

}  // namespace

void separate_depths(Function& function) {
  const auto is_wide = [&](const Dim& dim) {
    if (!dim.is_axis()) return false;
    const Attributes& facts = function.axes[dim.axis].attributes;
    return facts.flag("whole") && facts.integer("size") > kDotSide;
  };
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const Shape& left = dot->operand(0)->type.shape;
    if (!is_wide(left.back()) || std::ranges::none_of(dot->result()->type.shape, is_wide)) continue;
    Axis depth = function.axes[left.back().axis];
    depth.name = cat(depth.name, "_depth", function.axes.size());
    depth.attributes.erase("reduction_slot");
    AxisChanger changer(Dim::of_axis(static_cast<int>(function.axes.size())));
    const Values operands{changer.change(dot->operand(0), std::ssize(left) - 1),
                          changer.change(dot->operand(1), std::ssize(left) - 2), dot->operand(2)};
    if (!contains(operands, nullptr)) {
      function.axes.push_back(std::move(depth));
      dot->operands = operands;
    }
    remove_dead_code(*function.body);
  }
}

}  // namespace tile
