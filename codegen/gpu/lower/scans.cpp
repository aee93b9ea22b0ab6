// A scan takes the digits of its dimension from the lowest on. Along each, it finds what comes
// before each part and the total of all, and the totals are the parts of the next digit.
#include <algorithm>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"
#include "codegen/gpu/passes.h"

namespace tile {
namespace {

class Scan {
 public:
  Scan(Lowering& lowering, const Op* op)
      : lowering_(lowering),
        emit_(lowering.emit),
        op_(op),
        type_(op->result()->type),
        combine_(combine_of(op)),
        reverse_(op->attributes.flag("reverse")),
        digits_(split_at_warps(type_.layout.dims.at(op->attributes.integer("dim")),
                               lowering.target.warp_size)) {}

  void run() {
    std::vector<Digit> registers;
    for (const auto& digits : type_.layout.dims) {
      std::ranges::copy_if(digits, std::back_inserter(registers),
                           [](const Digit& digit) { return digit.owner == Owner::Register; });
    }
    const Expr elements = lowering_.tiles.registers(op_->operand(0));
    const Expr result = prefixes(0, elements, registers);
    for_each(registers, [&](const Expr& i) { result.set(i, combine(result[i], elements[i])); });
    lowering_.tiles.bind(op_->result(), result);
  }

 private:
  Expr combine(const Expr& a, const Expr& b) { return emit_.apply(combine_, {a, b}); }
  Expr identity() { return emit_.constant(exact_identity_of(combine_, type_.dtype), type_.dtype); }

  // Among the registers that have only these digits.
  static Expr nth_register(const std::vector<Digit>& digits, const Expr& n) {
    Expr i = 0;
    int64_t below = 1;
    for (const Digit& digit : digits) {
      i = i + n / below % digit.size * digit.stride;
      below *= digit.size;
    }
    return i;
  }

  void for_each(const std::vector<Digit>& digits, const Emitter::LoopBody& body) {
    emit_.unrolled(count_owned(digits, Owner::Register),
                   [&](const Expr& n) { body(nth_register(digits, n)); });
  }

  // What comes before each of the parts, which are in the registers with the digits `held`.
  Expr prefixes(size_t level, const Expr& parts, const std::vector<Digit>& held) {
    const Expr before = emit_.array(type_.dtype, registers_of(type_), "before");
    for_each(held, [&](const Expr& i) { before.set(i, identity()); });
    if (level == digits_.size()) return before;
    const Digit& digit = digits_[level];
    const Expr totals = emit_.array(type_.dtype, registers_of(type_), "totals");
    std::vector<Digit> above = held;
    std::erase(above, digit);
    if (digit.owner == Owner::Register) {
      for_each(above, [&](const Expr& i) { along_registers(digit, i, parts, before, totals); });
    } else if (digit.stride < lowering_.target.warp_size) {
      for_each(held, [&](const Expr& i) { within_warp(digit, i, parts, before, totals); });
    } else {
      along_warps(digit, held, parts, before, totals);
    }
    if (level + 1 == digits_.size()) return before;
    const Expr outer = prefixes(level + 1, totals, above);
    for_each(above, [&](const Expr& i) {
      emit_.unrolled(digit.owner == Owner::Register ? digit.size : 1, [&](const Expr& k) {
        const Expr at = i + k * digit.stride;
        before.set(at, combine(outer[i], before[at]));
      });
    });
    return before;
  }

  Expr in_order(const Digit& digit, const Expr& k) const {
    return reverse_ ? Expr(digit.size - 1) - k : k;
  }

  void along_registers(const Digit& digit, const Expr& i, const Expr& parts, const Expr& before,
                       const Expr& totals) {
    totals.set(i, identity());
    emit_.unrolled(digit.size, [&](const Expr& k) {
      const Expr at = i + in_order(digit, k) * digit.stride;
      before.set(at, totals[i]);
      totals.set(i, combine(totals[i], parts[at]));
    });
  }

  void within_warp(const Digit& digit, const Expr& i, const Expr& parts, const Expr& before,
                   const Expr& totals) {
    Expr total = parts[i];
    Expr prefix = identity();
    for (int64_t bit = digit.stride; bit < digit.stride * digit.size; bit *= 2) {
      const Expr other = emit_.call("shuffle_xor", {total, bit}, Type::scalar(type_.dtype));
      const Expr is_later = equal(lowering_.tiles.thread & bit, reverse_ ? 0 : bit);
      prefix = select(is_later, combine(other, prefix), prefix);
      total = combine(total, other);
    }
    before.set(i, prefix);
    totals.set(i, total);
  }

  void along_warps(const Digit& digit, const std::vector<Digit>& held, const Expr& parts,
                   const Expr& before, const Expr& totals) {
    const Expr thread = lowering_.tiles.thread;
    const int64_t threads = lowering_.threads();
    const Expr own = thread / digit.stride % digit.size;
    const Expr slots =
        (lowering_.shared_of(op_, type_.dtype) + (thread + used_)).named("warp_totals");
    const int64_t count = count_owned(held, Owner::Register);
    used_ += count * threads;
    emit_.unrolled(count,
                   [&](const Expr& n) { slots.set(n * threads, parts[nth_register(held, n)]); });
    lowering_.sync_tile_threads();
    emit_.unrolled(count, [&](const Expr& n) {
      const Expr i = nth_register(held, n);
      totals.set(i, identity());
      emit_.unrolled(digit.size, [&](const Expr& k) {
        const Expr warp = in_order(digit, k);
        before.set(i, select(equal(own, warp), totals[i], before[i]));
        totals.set(i, combine(totals[i], slots[n * threads + (warp - own) * digit.stride]));
      });
    });
  }

  Lowering& lowering_;
  Emitter& emit_;
  const Op* op_;
  const Type& type_;
  OpKind combine_;
  bool reverse_;
  std::vector<Digit> digits_;
  int64_t used_ = 0;  // Elements of shared memory.
};

}  // namespace

void lower_scan(Lowering& lowering, const Op* op) { Scan(lowering, op).run(); }

}  // namespace tile
