// Where a loop only adds up what it reduces, each thread carries its own part, and the threads meet
// once. The parts are tiles with one more dimension, along the threads that shared the reduced one:
//
//   for { total = total * decay + reduce(x) }
//
// becomes
//
//   total = reduce(for { parts = parts * decay + reduce(x) {in_threads} })
//
// They are followed through branches and further loops, as lag_dots and split_loops leave them.
#include <algorithm>
#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// The digits of the threads among which a reduction's lanes lie.
std::vector<Digit> sharers_of(const Op* reduce) {
  return filtered(reduce->operand(0)->type.layout.dims[reduce->attributes.integer("dim")],
                  [](const Digit& digit) { return digit.owner == Owner::Thread; });
}

// exp(a - max(a, b)), which is at most 1. An infinite factor would make a NaN of a part that is 0.
bool is_decay(const Value* factor) {
  if (!factor->op || !factor->op->is(OpKind::Exp, OpKind::Exp2)) return false;
  const Op* sub = factor->op->operand(0)->defined_by(OpKind::Sub);
  const Op* max = sub ? sub->operand(1)->defined_by(OpKind::Max) : nullptr;
  return max && contains(max->operands, sub->operand(0));
}

struct Use {
  Op* op;
  size_t index;

  Value*& value() const { return op->operands[index]; }
};

// The values that can stay in parts together with the result of one reduction.
class Web {
 public:
  Web(const Op* reduce, const Uses& uses)
      : uses_(uses),
        combine_(combine_of(reduce)),
        sharers_(sharers_of(reduce)),
        whole_(reduce->result()->type),
        parts_(whole_) {
    parts_.shape.emplace_back(count_owned(sharers_, Owner::Thread));
    parts_.layout.dims.push_back(sharers_);
    add(reduce->result());
    for (size_t next = 0; next < members_.size(); ++next) {
      for (Op* user : uses.of(members_[next])) {
        for (size_t i = 0; i < user->operands.size(); ++i) {
          if (user->operand(i) == members_[next]) follow({user, i});
        }
      }
    }
  }

  // Whether the loop carries the parts, and no trip needs a whole.
  bool stays_in_parts(const Op* loop) const {
    const auto is_member = [&](const Value* value) { return has(value); };
    return std::ranges::any_of(loop->result_values(), is_member) &&
           std::ranges::none_of(exits_, [&](const Use& use) { return use.op->is_within(loop); });
  }

  void split() {
    for (Value* value : members_) {
      value->type = parts_;
      if (value->defined_by(OpKind::Reduce)) value->op->attributes.set("in_threads", 1);
    }
    for (const Use& use : decays_) use.value() = spread(use);
    for (const Use& use : entries_) {
      if (!has(use.value())) use.value() = as_parts(use);
    }
    std::map<std::pair<Value*, Block*>, Value*> wholes;
    for (const Use& use : exits_) {
      if (!has(use.value())) continue;  // An op that uses it twice is listed twice.
      Value*& whole = wholes[{use.value(), use.op->parent}];
      use.value() = whole = whole ? whole : fold(use);
    }
  }

 private:
  bool has(const Value* value) const { return contains(members_, value); }

  void add(Value* value) {
    if (!has(value)) members_.push_back(value);
  }

  void enter(const Use& use) {
    entries_.push_back(use);
    const Op* reduce = use.value()->defined_by(OpKind::Reduce);
    if (reduce && uses_.only(reduce->result()) && combine_of(reduce) == combine_ &&
        reduce->result()->type == whole_ && sharers_of(reduce) == sharers_)
      add(reduce->result());
  }

  // Result `i` of a loop or a branch.
  void join(Op* control, size_t i) {
    if (has(control->result(i))) return;
    add(control->result(i));
    for (const auto& block : control->blocks) enter({block->last(), i});
    if (!control->is(OpKind::For)) return;
    add(ForOp{control}.carried(i));
    enter({control, ForOp::kBounds + i});
  }

  void follow(const Use& use) {
    Op* user = use.op;
    Op* control = user->is(OpKind::Yield) ? user->parent->parent : user;
    const bool keeps_type = user->results.size() == 1 && user->result()->type == whole_;
    if (user->is(OpKind::Yield) && control->is(OpKind::For, OpKind::If)) {
      join(control, use.index);
    } else if (user->is(OpKind::For) && use.index >= ForOp::kBounds) {
      join(user, use.index - ForOp::kBounds);
    } else if (user->is(combine_) && keeps_type) {
      add(user->result());
      enter({user, 1 - use.index});
    } else if (user->is(OpKind::Mul) && keeps_type && combine_ == OpKind::Add &&
               is_decay(user->operand(1 - use.index))) {
      add(user->result());
      decays_.push_back({user, 1 - use.index});
    } else {
      exits_.push_back(use);
    }
  }

  Value* spread(const Use& use) const {
    if (use.value()->type.is_scalar()) return use.value();
    Ints dims = ascending(whole_.rank());
    dims.push_back(-1);
    return Builder::before(use.op).value(OpKind::Arrange, {use.value()}, parts_, {{"dims", dims}});
  }

  // The first thread's part is the whole.
  Value* as_parts(const Use& use) const {
    Builder builder = Builder::before(use.op);
    const Type lane_type{TypeKind::Tile, DType::I32, {parts_.shape.back()}, {{sharers_}}};
    Ints dims(whole_.rank(), -1);
    dims.push_back(0);
    Value* lanes = builder.value(OpKind::Arrange, {builder.value(OpKind::Iota, {}, lane_type)},
                                 parts_.with(DType::I32), {{"dims", dims}});
    Value* none =
        builder.constant(exact_identity_of(combine_, parts_.dtype), Type::scalar(parts_.dtype));
    return builder.select(builder.apply(OpKind::Eq, lanes, 0), spread(use), none);
  }

  Value* fold(const Use& use) const {
    return Builder::before(use.op).value(
        OpKind::Reduce, {use.value()}, whole_,
        {{"dim", int64_t{whole_.rank()}}, {"combine", std::string(name_of(combine_))}});
  }

  const Uses& uses_;
  OpKind combine_;
  std::vector<Digit> sharers_;
  Type whole_;
  Type parts_;
  Values members_;
  std::vector<Use> entries_;  // Where parts are needed, of a member or not.
  std::vector<Use> decays_;
  std::vector<Use> exits_;  // Where the whole of a member is needed.
};

}  // namespace

void carry_partial_sums(Function& function) {
  for (const Op* reduce : find_all(*function.body, OpKind::Reduce)) {
    const Op* loop = reduce->parent->parent;
    // The first value that a `while` loop carries is its test.
    if (!loop->is(OpKind::For) || reduce->attributes.flag("in_threads") ||
        sharers_of(reduce).empty() || reduce->result()->dtype() == DType::Bool)
      continue;
    const Uses uses(*function.body);
    if (Web web(reduce, uses); web.stays_in_parts(loop)) web.split();
  }
}

}  // namespace tile
