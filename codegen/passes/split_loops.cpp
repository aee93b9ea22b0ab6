// A causal mask holds in every lane while i + 63 <= row, so
//
//   for 0, end, 64 { select(column <= row) }
//
// becomes a loop without the select up to b = 64 * floordiv(row + 1, 64), and the old loop from b
// on. A sliding window adds a range before the clean one. Each range begins at a trip of the old
// loop, even if that is past its end, so that what divides the index is still known.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/split_loops/clean_range.h"

namespace tile {
namespace {

class Splitter {
 public:
  Splitter(ForOp loop, int64_t step)
      : loop_(loop),
        step_(step),
        dtype_(loop.index()->dtype()),
        builder_(Builder::before(loop.op)),
        carried_(loop.initials()) {}

  void split(const CleanRange& clean) {
    Value* first = loop_.begin();
    Value* last = nullptr;
    for (const Affine& condition : clean.conditions) {
      Value* turn = turning_point(condition);
      if (condition.coefficient(loop_.index()) > 0) {
        first = builder_.max(first, turn);
      } else {
        last = last ? builder_.min(last, turn) : turn;
      }
    }
    Value* clean_end = last ? builder_.min(last, loop_.end()) : loop_.end();
    if (is_empty(first, clean_end)) return;
    add_range(loop_.begin(), builder_.min(first, loop_.end()), {});
    add_range(first, clean_end, clean.outcomes);
    if (last) add_range(builder_.max(first, last), loop_.end(), {});
    replace_op(loop_.op, carried_);
  }

 private:
  static bool is_empty(Value* begin, Value* end) {
    return provably_at_most(Affine::of(end), Affine::of(begin));
  }

  // The first index at which a rising condition holds, or a falling one fails.
  Value* turning_point(const Affine& condition) {
    const int64_t slope = condition.coefficient(loop_.index());
    const Affine at_begin =
        condition + (Affine::of(loop_.begin()) - Affine::of(loop_.index())) * slope;
    const int64_t per_trip = std::abs(slope) * step_;
    const Affine distance = slope > 0 ? Affine(per_trip - 1) - at_begin : at_begin + per_trip;
    const auto is_tame = [&](const auto& entry) { return is_size_like(entry.first); };
    Value* trips =
        std::ranges::all_of(distance.terms, is_tame)
            ? builder_.apply(OpKind::FloorDiv, distance.build(builder_, dtype_), per_trip)
            : clamped_trips(distance, per_trip);
    return builder_.add(loop_.begin(), builder_.mul(trips, step_));
  }

  bool is_size_like(Value* term) const {
    if (Affine::of(loop_.begin()).coefficient(term) != 0) return true;
    if (Affine::of(loop_.end()).coefficient(term) != 0) return true;
    return bytes_of(term->dtype()) <= bytes_of(dtype_) && Integers().is_index(term) &&
           provably_at_most(0, Affine::of(term));
  }

  // For a distance with a term that may be anything, such as a window of sys.maxsize.
  Value* clamped_trips(const Affine& distance, int64_t per_trip) {
    const auto wide = [&](int64_t number) { return builder_.integer(number, DType::I64); };
    const int64_t far = Integers::kLimit;
    Value* sum = wide(distance.constant);
    for (const auto& [term, factor] : distance.terms) {
      const int64_t limit = far / std::abs(factor);
      Value* part = builder_.cast(term, DType::I64);
      part = builder_.min(builder_.max(part, wide(-limit)), wide(limit));
      sum = builder_.add(sum, builder_.mul(part, factor));
    }
    const Affine length = Affine::of(loop_.end()) - Affine::of(loop_.begin()) + (step_ - 1);
    Value* all = builder_.apply(OpKind::FloorDiv, length.build(builder_, DType::I64), step_);
    Value* trips = builder_.apply(OpKind::FloorDiv, sum, per_trip);
    return builder_.cast(builder_.max(builder_.min(trips, all), wide(0)), dtype_);
  }

  void add_range(Value* begin, Value* end, const std::vector<CleanRange::Outcome>& outcomes) {
    if (is_empty(begin, end)) return;
    ValueMap map;
    Op* copy = clone(builder_, loop_.op, map);
    copy->operands = {begin, end, loop_.step()};
    copy->operands.insert(copy->operands.end(), carried_.begin(), carried_.end());
    carried_ = copy->result_values();
    for (const auto& [old, choice] : outcomes) {
      Op* op = map(old->result())->op;
      Value* result = has_trait(op->kind, kCompares)
                          ? Builder::before(op).constant({choice}, op->result()->type)
                          : op->operand(choice);
      replace_op(op, {result});
    }
  }

  ForOp loop_;
  int64_t step_;
  DType dtype_;
  Builder builder_;
  Values carried_;
};

}  // namespace

void split_loops(Function& function, bool also_for_accesses) {
  for (Op* op : find_all(*function.body, is_innermost_loop)) {
    const ForOp loop{op};
    const auto step = constant_int(loop.step());
    if (!step || loop.is_while() || !is_index_dtype(loop.index()->dtype())) continue;
    const CleanRange clean = find_clean_range(loop, also_for_accesses);
    if (!clean.outcomes.empty()) Splitter(loop, *step).split(clean);
  }
}

}  // namespace tile
