// A tile that a loop carries may have the axis that the loop tiles, and outlives that axis's mask:
//
//   acc = hl.zeros([block])
//   for t in hl.tile(n, block_size=block):
//       acc = acc + x[t].exp()
//   total = acc.sum()
//
// So a lane takes no part in an iteration in which it is padding. It keeps its value, or if the
// loop only overwrites the tile, has the one from before the loop. But an online sum such as
// `acc * decay[:, None] + term` changes the unit of all its lanes, so there only `term` is skipped.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "codegen/ir/scalar_program.h"
#include "codegen/trace/device/control.h"
#include "codegen/trace/device/lanes.h"
#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// The next value of one carried tile.
class Update {
 public:
  // `dims` are those with padding, and `live` is false there.
  Update(Value* carried, Ints dims, Value* live)
      : carried_(carried), dims_(std::move(dims)), live_(live) {}

  Value* on_live_lanes(Builder b, Value* next, Value* otherwise) {
    if (next == carried_) return next;
    Value* rescaled = rescaled_addend(next);
    if (!rescaled && next->defined_by(OpKind::If) && holds_online_sum(next)) {
      return in_each_branch(next, otherwise);
    }
    return b.select(live_, next, rescaled ? b.cast(rescaled, next->dtype()) : otherwise);
  }

 private:
  bool holds_online_sum(Value* x) {
    if (!x->defined_by(OpKind::If)) return rescaled_addend(x) != nullptr;
    return holds_online_sum(yielded_for(x, 0)) || holds_online_sum(yielded_for(x, 1));
  }

  Value* in_each_branch(Value* result, Value* otherwise) {
    Op* branch = result->op;
    for (const size_t side : {0, 1}) {
      Op* yield = branch->body(side).last();
      Value* chosen = on_live_lanes(Builder::before(yield), yielded_for(result, side), otherwise);
      yield->operands.push_back(chosen);
    }
    return branch->add_result(result->type, result->name);
  }

  // The term of this sum that is the carried tile times a factor; else null.
  Value* rescaled_addend(Value* sum) {
    std::unordered_set<const Value*> seen;
    for (std::vector<std::pair<Value*, bool>> pending{{sum, false}}; !pending.empty();) {
      const auto [x, is_addend] = pending.back();
      pending.pop_back();
      if (!x->op || x->type.shape != carried_->type.shape || !seen.insert(x).second) continue;
      if (is_addend && role(x) == Role::Rescaled) return x;
      switch (x->op->kind) {
        case OpKind::Cast: pending.emplace_back(x->op->operand(0), is_addend); break;
        case OpKind::Dot: pending.emplace_back(x->op->operand(2), true); break;
        case OpKind::Add: pending.emplace_back(x->op->operand(1), true); [[fallthrough]];
        case OpKind::Sub: pending.emplace_back(x->op->operand(0), true); break;
        default: break;
      }
    }
    return nullptr;
  }

  enum class Role : uint8_t {
    Carried,
    Factor,    // Computed on the device, and the same all along the padded dimensions.
    Rescaled,  // The carried tile, times or over factors.
    Other,
  };

  Role role(Value* x) {
    if (const auto found = roles_.find(x); found != roles_.end()) return found->second;
    return roles_[x] = find_role(x);
  }

  Role find_role(Value* x) {
    if (x == carried_) return Role::Carried;
    if (x->type.is_scalar()) return is_host_scalar(x) ? Role::Other : Role::Factor;
    const Op* op = x->op;
    if (!op) return Role::Other;
    const auto is_total = [&](Value* y) {
      return role(y) == Role::Carried || role(y) == Role::Rescaled;
    };
    const auto scales = [&](size_t total, size_t factor) {
      return role(op->operand(factor)) == Role::Factor && is_total(op->operand(total));
    };
    const auto is_broadcast = [&](int64_t dim) { return op->attributes.ints("dims").at(dim) < 0; };
    switch (op->kind) {
      case OpKind::Cast: return role(op->operand(0));
      case OpKind::Arrange:
        return std::ranges::all_of(dims_, is_broadcast) ? Role::Factor : Role::Other;
      case OpKind::Mul: return scales(0, 1) || scales(1, 0) ? Role::Rescaled : Role::Other;
      case OpKind::Div: return scales(0, 1) ? Role::Rescaled : Role::Other;
      case OpKind::If:
        return is_total(yielded_for(x, 0)) && is_total(yielded_for(x, 1)) ? Role::Rescaled
                                                                          : Role::Other;
      default: return Role::Other;
    }
  }

  Value* carried_;
  Ints dims_;
  Value* live_;
  std::unordered_map<const Value*, Role> roles_;
};

Ints padded_dims(const Tracer& tracer, const Shape& shape, int depth) {
  return filtered(numbers_below(std::ssize(shape)),
                  [&](int64_t i) { return tracer.is_padded_by_innermost(shape[i], depth); });
}

// It stands before `next`, whose branches may need it.
Value* live_lanes(Tracer& tracer, Value* next, const Ints& dims) {
  Builder b = tracer.builder();
  Value* live = b.boolean(true);
  const auto first = live->op->position;
  for (const int64_t dim : dims) live = b.both(live, live_mask(tracer, next->type.shape, dim));
  if (Op* branch = next->defined_by(OpKind::If); branch && branch->parent == &b.block()) {
    for (auto op = first; op != b.block().ops.end();) (op++)->get()->move_before(branch);
  }
  return live;
}

Value* before_nest(Value* carried, int depth) {
  for (int i = 0; i < depth; ++i) {
    carried = ForOp{carried->owner->parent}.initial(carried->index() - 1);
  }
  return carried;
}

}  // namespace

Operands skip_padding(Tracer& tracer, int depth, const Operands& carried, Operands next) {
  const Operands padded =
      filtered(carried, [&](Operand x) { return !padded_dims(tracer, x.shape(), depth).empty(); });
  for (size_t i = 0; i < carried.size(); ++i) {
    const Ints dims = padded_dims(tracer, carried[i].shape(), depth);
    if (dims.empty()) continue;
    Value* old = carried[i].value;
    Value* otherwise = is_computed_from(next[i], padded) ? old : before_nest(old, depth);
    Update update(old, dims, live_lanes(tracer, next[i].value, dims));
    next[i].value = update.on_live_lanes(tracer.builder(), next[i].value, otherwise);
  }
  return next;
}

}  // namespace tile::trace
