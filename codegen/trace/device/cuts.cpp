#include "codegen/trace/device/cuts.h"

#include <algorithm>
#include <map>

#include "codegen/ir/rewrite.h"
#include "codegen/trace/device/lanes.h"

namespace tile::trace {
namespace {

// Of one value, along one dimension.
struct Cut {
  // Where several values meet, the latest of their kinds wins.
  enum class Kind : uint8_t {
    Uniform,  // It does not vary along the dimension.
    At,       // From the count `where` on.
    Moved,    // Somewhere, unless the bool `where` holds.
    None,
  };

  Kind kind = Kind::None;
  Value* where = nullptr;
};

using enum Cut::Kind;

bool is_mark(const Op* op) { return op && op->is(OpKind::Mask) && op->attributes.flag("cut"); }

Value* unmarked(Value* x) { return is_mark(x->op) ? unmarked(x->op->operand(0)) : x; }

class Finder {
 public:
  explicit Finder(Tracer& tracer) : tracer_(tracer), b_(tracer.builder()) {}

  Cut common_to(const Values& values, int64_t dim) {
    if (!tracer_.has_cuts()) return {};
    // An unrolled loop may make a chain too long for the stack, so its far parts go first.
    for (std::vector<TooDeep> first;;) {
      depth_ = 0;
      try {
        if (first.empty()) return of_all(values, dim);
        of(first.back().x, first.back().dim);
        first.pop_back();
      } catch (const TooDeep& part) {
        first.push_back(part);
      }
    }
  }

 private:
  static constexpr int kMaxDepth = 512;

  struct TooDeep {
    Value* x;
    int64_t dim;
  };

  Cut of(Value* x, int64_t dim) {
    if (x->type.is_scalar() || !x->type.shape.at(dim).is_axis()) return {Uniform};
    if (const auto found = known_.find({x, dim}); found != known_.end()) return found->second;
    if (++depth_ > kMaxDepth) throw TooDeep{x, dim};
    const Cut cut = x->op ? of_result(x, dim) : of_carried(x, dim);
    --depth_;
    return known_[{x, dim}] = cut;
  }

  Cut of_all(const Values& values, int64_t dim) {
    Cut cut{Uniform};
    for (Value* x : values) cut = cut.kind == None ? cut : meet(cut, of(x, dim));
    return cut;
  }

  Cut of_carried(Value* x, int64_t dim) {
    Op* op = x->owner->parent;
    if (is_open(*x->owner)) return {};
    if (op->is(OpKind::For)) return of(ForOp{op}.initial(x->index() - 1), dim);
    // A scan or a fold moves the lanes that it combines, as a pick does.
    const Cut cut = of(op->operand(x->index() % op->results.size()), dim);
    return cut.kind == Uniform ? Cut{} : cut;
  }

  Cut of_result(Value* x, int64_t dim) {
    Op* op = x->op;
    if (is_mark(op) && op->attributes.integer("dim") == dim) {
      Value* count = visible(op->operand(1));
      return count ? Cut{At, count} : Cut{};
    }
    switch (op->kind) {
      case OpKind::Constant: return {Uniform};
      case OpKind::Mask: return of(op->operand(0), dim);
      case OpKind::Arrange: {
        const int64_t from = op->attributes.ints("dims")[dim];
        return from < 0 ? Cut{Uniform} : of(op->operand(0), from);
      }
      case OpKind::Reduce:
        return of(op->operand(0), dim < op->attributes.integer("dim") ? dim : dim + 1);
      case OpKind::Dot: {
        Values sides = op->operands;
        const int64_t from_end = x->type.rank() - dim;
        if (from_end <= 2) sides.erase(sides.begin() + from_end - 1);
        return of_all(sides, dim);
      }
      case OpKind::Gather: return of_all({op->operands.begin() + 2, op->operands.end()}, dim);
      case OpKind::Pick: return of_pick(*op, dim);
      case OpKind::If: return of_all({yielded_for(x, 0), yielded_for(x, 1)}, dim);
      case OpKind::AssociativeScan:
      case OpKind::Fold:
        if (dim == op->attributes.integer("dim")) return {};
        return of_all({op->operand(x->index()), yielded_for(x)}, dim);
      case OpKind::For: return of_all({ForOp{op}.initial(x->index()), yielded_for(x)}, dim);
      default: return is_elementwise(op->kind) ? of_all(op->operands, dim) : Cut{};
    }
  }

  Cut of_pick(const Op& op, int64_t dim) {
    Value* source = op.operand(0);
    Cut found{Uniform};
    for (int64_t from = 0; from < source->type.rank(); ++from) {
      Value* index = op.operand(from + 1);
      const Cut of_index = of(index, dim);
      if (of_index.kind == Uniform) continue;
      const Cut own = of_index.kind == At ? of_index : of(source, from);
      if (own.kind == At && of_index.kind != At && !is_coordinate(index)) {
        Value* length = tracer_.count(source->type.shape[from]);
        found = meet(found, {Moved, b_.apply(OpKind::Le, {length, own.where})});
      } else if (own.kind != None) {
        found = meet(found, own);
      }
    }
    const auto is_fixed = [&](Value* index) { return of(index, dim).kind == Uniform; };
    const bool varies = !std::all_of(op.operands.begin() + 1, op.operands.end(), is_fixed);
    return found.kind == Uniform && varies ? Cut{} : found;
  }

  static bool is_coordinate(const Value* index) {
    const Op* spread = index->defined_by(OpKind::Arrange);
    return spread ? is_coordinate(spread->operand(0)) : index->defined_by(OpKind::Iota) != nullptr;
  }

  Cut meet(Cut a, Cut b) {
    if (a.kind != b.kind) return a.kind > b.kind ? a : b;
    if (a.where == b.where) return a;
    return {a.kind, a.kind == At ? b_.max(a.where, b.where) : b_.both(a.where, b.where)};
  }

  bool is_open(const Block& block) const {
    return !block.parent || (b_.block().parent && b_.block().parent->is_within(block.parent) &&
                             block.parent->blocks.back().get() == &block);
  }

  // A scalar from a block that has ended is computed again. Null if it followed that block's loop.
  Value* visible(Value* x) {
    if (is_open(*x->block())) return x;
    if (copies_.has(x)) return copies_(x);
    const Op* op = x->op;
    const bool can_copy = op && (op->is(OpKind::Constant) || is_elementwise(op->kind)) &&
                          std::ranges::all_of(op->operands, [&](Value* y) { return visible(y); });
    if (!can_copy) copies_.set(x, nullptr);
    return can_copy ? clone(b_, op, copies_)->result() : nullptr;
  }

  Tracer& tracer_;
  Builder b_;
  std::map<std::pair<Value*, int64_t>, Cut> known_;
  ValueMap copies_;
  int depth_ = 0;
};

}  // namespace

Value* cut_short(Tracer& tracer, Value* x, int64_t dim, Value* count) {
  if (!x->type.shape.at(dim).is_axis()) return x;
  tracer.note_cut();
  Builder b = tracer.builder();
  Value* lanes = b.cast(count, tracer.options().index_dtype);
  return b.value(OpKind::Mask, {x, b.apply(OpKind::Max, lanes, 0)}, x->type,
                 {{"cut", int64_t{1}}, {"dim", dim}});
}

Operand with_cuts_of(Tracer& tracer, Operand x, const Operands& models) {
  Finder finder(tracer);
  for (int64_t dim = 0; dim < x.rank(); ++dim) {
    const Cut cut = finder.common_to(values_of(models), dim);
    if (cut.kind == At) x.value = cut_short(tracer, x.value, dim, cut.where);
  }
  return x;
}

Value* live_count(Tracer& tracer, Value* x, int64_t dim) {
  const Cut cut = Finder(tracer).common_to({x}, dim);
  Value* count = tracer.count(x->type.shape.at(dim));
  return cut.kind == At ? tracer.builder().min(count, cut.where) : count;
}

Value* live_mask(Tracer& tracer, const Shape& shape, const Values& values, int64_t dim) {
  const Cut cut = Finder(tracer).common_to(values, dim);
  Value* live = live_mask(tracer, shape, dim);
  Builder b = tracer.builder();
  return cut.kind == At ? b.both(live, b.less(coordinate(tracer, shape, dim), cut.where)) : live;
}

Value* live_mask(Tracer& tracer, const Shape& shape, const Values& values) {
  Builder b = tracer.builder();
  Value* live = b.boolean(true);
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    live = b.both(live, live_mask(tracer, shape, values, dim));
  }
  return live;
}

void require_known_cut(Tracer& tracer, Value* x, int64_t dim) {
  if (const Cut cut = Finder(tracer).common_to({x}, dim); cut.kind == Moved) {
    require_at_run_time(tracer, cut.where,
                        "A slice passes the end of its tensor, and was reshaped or cut before this "
                        "reduction. Reduce it along its own dimensions.");
  }
}

void erase_cut_marks(Function& function) {
  walk(*function.body, [&](Op* op) {
    for (Value*& operand : op->operands) operand = unmarked(operand);
    if (is_mark(op)) suggest_name({op->operand(0)}, op->result()->name);
  });
  for (Op* mark : find_all(*function.body, is_mark)) mark->erase();
}

}  // namespace tile::trace
