// The loop of a scan or a fold yields `select(has_neighbour, f(neighbour, own), own)`. If f works
// lane by lane, reads no other tile and checks nothing, it becomes the block of a `scan`, on
// scalars:
//
//   for ... { ^(%step, %a, %b)                     scan %a, %b { ^(%p, %q, %x, %y)
//     %p = pick %a; %q = pick %b                     yield %p * %x, %q * %x + %y
//     yield select(.., %p * %a, %a), ...           }
//   }
//
// That takes about two steps for each lane, and at most one barrier, where the loop has log n.
#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/notes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

class Converter {
 public:
  explicit Converter(ForOp loop)
      : loop_(loop),
        dim_(loop.op->attributes.integer("dim")),
        // A fold is the first lane of a scan from the end.
        reverse_(loop.op->attributes.integer("reverse", 1) != 0),
        tiles_(loop.initials()) {}

  // Whether the loop has that form.
  bool read() {
    if (has_effect(loop_.op)) return false;
    Value* test = nullptr;
    for (size_t i = 0; i < loop_.carried_count(); ++i) {
      const Op* choice = loop_.yielded(i)->defined_by(OpKind::Select);
      if (!choice || choice->operand(2) != loop_.carried(i)) return false;
      if (test && test != choice->operand(0)) return false;
      test = choice->operand(0);
      if (!is_lanewise(combined_.emplace_back(choice->operand(1)))) return false;
    }
    while (test->defined_by(OpKind::Arrange)) test = test->op->operand(0);
    if (!test->defined_by(reverse_ ? OpKind::Lt : OpKind::Le)) return false;
    if (!reverse_) return true;
    count_ = test->op->operand(1);
    return count_->type.is_scalar() && is_lanewise(count_);
  }

  void convert() {
    Builder b = Builder::before(loop_.op);
    // From the end, the dead lanes come first.
    const Shape shape = tiles_[0]->type.shape;
    const bool skips = reverse_ && constant_int(count_) < shape[dim_].size;
    if (skips)
      tiles_.push_back(b.less(lane_indices(b, shape, dim_, count_->dtype()), copy(b, count_)));
    Op* scan = b.create(OpKind::Scan, tiles_, mapped(tiles_, &Value::type),
                        {{"dim", dim_}, {"reverse", int64_t{reverse_}}});
    Builder inside(scan->add_block(), b.location);
    const auto add_argument = [&](const Value* tile) {
      return inside.block().add_argument(Type::scalar(tile->dtype()));
    };
    earlier_ = mapped(tiles_, add_argument);
    later_ = mapped(tiles_, add_argument);
    Values results = mapped(combined_, [&](Value* value) { return copy(inside, value); });
    for (size_t i = 0; skips && i < results.size(); ++i)
      results[i] = inside.select(earlier_.back(), results[i], later_[i]);
    if (skips) results.push_back(later_.back());
    inside.create(OpKind::Yield, results);
    Values scanned = scan->result_values();
    scanned.resize(loop_.carried_count());
    replace_op(loop_.op, scanned);
  }

 private:
  bool is_inside(const Value* value) const { return value->block() == &loop_.op->body(); }

  bool is_lanewise(Value* value) const {
    const auto is_input = [&](const Value* x) {
      return !is_inside(x) || !x->op || x->op->is(OpKind::Pick);
    };
    const ValueSet cone = walk_back(
        {value}, [&](const Value* x) { return is_input(x) ? Values{} : x->op->operands; });
    return std::ranges::all_of(cone, [&](const Value* x) {
      if (is_constant(x)) return true;
      if (!is_inside(x)) return x->type.is_scalar();
      if (!x->op) return x != loop_.index();
      if (!x->op->is(OpKind::Pick)) return is_elementwise(x->op->kind);
      return x->op->operand(0)->owner == &loop_.op->body() && x->type == x->op->operand(0)->type &&
             depends_on(x->op->operand(1 + dim_), loop_.index());
    });
  }

  Value* copy(Builder& b, Value* value) {
    if (copies_.has(value)) return copies_(value);
    const Type scalar = Type::scalar(value->dtype());
    if (is_constant(value)) return b.constant(value_of(value->op), scalar);
    if (!is_inside(value)) return value;
    if (!value->op) return later_.at(value->index() - 1);
    const Op& op = *value->op;
    if (op.is(OpKind::Pick)) return earlier_.at(op.operand(0)->index() - 1);
    const Values operands = mapped(op.operands, [&](Value* x) { return copy(b, x); });
    copies_.set(value, b.value(op.kind, operands, scalar, op.attributes));
    return copies_(value);
  }

  ForOp loop_;
  int64_t dim_;
  bool reverse_;
  Values tiles_;
  Values combined_;
  Value* count_ = nullptr;
  Values earlier_;
  Values later_;
  ValueMap copies_;
};

}  // namespace

void find_custom_scans(Function& function, const Target& target) {
  for (Op* op : find_all(*function.body, OpKind::For)) {
    if (!op->attributes.has("dim") || op->results.empty()) continue;
    int64_t bytes = 0;
    for (const Value* result : op->result_values()) {
      if (result->type.bytes() > kWindowBytes) bytes += result->type.bytes();
    }
    Converter converter({op});
    // In the worst layout, every element passes through shared memory at once. In the loop, only
    // the tiles that are larger than a window do not.
    if (bytes > target.shared_bytes * 3 / 4) {
      note_slow(op, "this scan is too large to run in registers", "lower the block sizes");
    } else if (converter.read()) {
      converter.convert();
    } else {
      note_slow(op,
                "the function of this scan reads other tiles or has checks, so each lane takes log "
                "n steps",
                "scan those tiles too, and check outside it");
    }
  }
}

}  // namespace tile
