// A scan takes the digits of its dimension from the lowest on. Along each, it finds what comes
// before each part and the total of all, and the totals are the parts of the next digit. It needs
// no identity: where nothing comes before a part, the digits of its place say so.
#include <algorithm>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// An array for each of the tiles that are scanned together.
struct Arrays {
  Exprs each;

  Exprs operator[](const Expr& i) const {
    return mapped(each, [&](const Expr& array) { return array[i]; });
  }
  void set(const Expr& i, const Exprs& elements) const {
    for (size_t k = 0; k < each.size(); ++k) each[k].set(i, elements[k]);
  }
};

Exprs choose(const Expr& test, const Exprs& a, Exprs b) {
  for (size_t k = 0; k < b.size(); ++k) b[k] = select(test, a[k], b[k]);
  return b;
}

// Among the registers that have only these digits.
Expr nth_register(const std::vector<Digit>& digits, const Expr& n) {
  Expr i = 0;
  int64_t below = 1;
  for (const Digit& digit : digits) {
    i = i + n / below % digit.size * digit.stride;
    below *= digit.size;
  }
  return i;
}

class Scan {
 public:
  Scan(Lowering& lowering, const Op* op)
      : lowering_(lowering),
        emit_(lowering.emit),
        tiles_(lowering.tiles),
        op_(op),
        type_(op->result()->type),
        reverse_(op->attributes.flag("reverse")),
        digits_(split_at_warps(type_.layout.dims.at(op->attributes.integer("dim")),
                               lowering.target.warp_size)) {}

  void run() {
    std::vector<Digit> registers;
    for (const auto& digits : type_.layout.dims) {
      std::ranges::copy_if(digits, std::back_inserter(registers),
                           [](const Digit& digit) { return digit.owner == Owner::Register; });
    }
    Arrays results;
    for (const Value* result : op_->result_values()) {
      tiles_.write(results.each.emplace_back(tiles_.new_array(result)),
                   op_->operand(result->index()));
      tiles_.bind(result, results.each.back());
    }
    if (!digits_.empty()) accumulate(0, results, registers);
  }

 private:
  // One digit's work. The lowest includes each part in its own result, and the others do not.
  struct Level {
    const Digit& digit;
    bool includes;
    const Arrays& parts;
    const Arrays& totals;
  };

  Exprs combine(const Exprs& earlier, const Exprs& later) {
    if (op_->blocks.empty()) return {emit_.apply(combine_of(op_), {earlier[0], later[0]})};
    const Block& body = op_->body();
    for (size_t k = 0; k < later.size(); ++k) {
      tiles_.bind(body.argument(k), earlier[k]);
      tiles_.bind(body.argument(later.size() + k), later[k]);
    }
    for (const auto& op : body.ops) tiles_.lower_pointwise(op.get());
    return mapped(body.last()->operands, [&](const Value* value) { return tiles_(value); });
  }

  void for_each(const std::vector<Digit>& digits, const Emitter::LoopBody& body) {
    emit_.unrolled(count_owned(digits, Owner::Register),
                   [&](const Expr& n) { body(nth_register(digits, n)); });
  }

  Expr in_order(const Digit& digit, const Expr& k) const {
    return reverse_ ? Expr(digit.size - 1) - k : k;
  }

  // How many parts along the digit come before that of this thread's register `i`.
  Expr place(const Digit& digit, const Expr& i) const {
    const Expr& id = digit.owner == Owner::Register ? i : tiles_.thread;
    return in_order(digit, id / digit.stride % digit.size);
  }

  // In place. The parts are in the registers with the digits `held`.
  void accumulate(size_t number, const Arrays& parts, const std::vector<Digit>& held) {
    const Arrays totals{mapped(parts.each, [&](const Expr& array) {
      return emit_.array(array.dtype(), registers_of(type_), "totals");
    })};
    const Level level{digits_[number], number == 0, parts, totals};
    const Digit& digit = level.digit;
    const bool is_last = number + 1 == digits_.size();
    std::vector<Digit> above = held;
    std::erase(above, digit);
    if (digit.owner == Owner::Register) {
      for_each(above, [&](const Expr& i) { along_registers(level, i); });
    } else if (digit.stride < lowering_.target.warp_size) {
      for_each(held, [&](const Expr& i) { within_warp(level, i, !is_last); });
      alike_.push_back(digit);
    } else {
      along_warps(level, held);
    }
    if (is_last) return;
    accumulate(number + 1, totals, above);
    for_each(above, [&](const Expr& i) {
      Expr earlier = 0;
      for (size_t outer = number + 1; outer < digits_.size(); ++outer)
        earlier = earlier | place(digits_[outer], i);
      emit_.unrolled(digit.owner == Owner::Register ? digit.size : 1, [&](const Expr& k) {
        const Expr at = i + k * digit.stride;
        const Exprs both = choose(earlier > 0, combine(totals[i], parts[at]), parts[at]);
        parts.set(at, level.includes ? both : choose(place(digit, at) > 0, both, totals[i]));
      });
    });
  }

  void along_registers(const Level& level, const Expr& i) {
    const auto at = [&](const Expr& k) {
      return i + in_order(level.digit, k) * level.digit.stride;
    };
    level.totals.set(i, level.parts[at(0)]);
    emit_.unrolled(level.digit.size - 1, [&](const Expr& k) {
      const Exprs before = level.totals[i];
      const Exprs after = combine(before, level.parts[at(k + 1)]);
      level.parts.set(at(k + 1), level.includes ? after : before);
      level.totals.set(i, after);
    });
  }

  void within_warp(const Level& level, const Expr& i, bool needs_totals) {
    const Digit& digit = level.digit;
    const auto from_earlier = [&](const Exprs& own, const Expr& places) {
      const Expr thread = tiles_.thread - places * (reverse_ ? -digit.stride : digit.stride);
      return mapped(own, [&](const Expr& element) {
        return emit_.call("shuffle", {element, thread}, Type::scalar(element.dtype()));
      });
    };
    const Expr own = place(digit, i);
    Exprs sum = level.parts[i];
    for (int64_t distance = 1; distance < digit.size; distance *= 2)
      sum = choose(own >= distance, combine(from_earlier(sum, distance), sum), sum);
    level.parts.set(i, level.includes ? sum : from_earlier(sum, 1));
    if (needs_totals) level.totals.set(i, from_earlier(sum, own - (digit.size - 1)));
  }

  void along_warps(const Level& level, const std::vector<Digit>& held) {
    const Digit& digit = level.digit;
    // Threads that hold the same totals share a slot.
    std::ranges::sort(alike_, std::greater{}, &Digit::stride);
    Expr slot = tiles_.thread;
    for (const Digit& each : alike_)
      slot = slot / (each.stride * each.size) * each.stride + slot % each.stride;
    const int64_t copies = count_owned(alike_, Owner::Thread);
    const int64_t writers = lowering_.threads() / copies;
    const int64_t count = count_owned(held, Owner::Register);
    Arrays slots;
    int64_t offset = op_->attributes.integer("offset");
    for (const Expr& array : level.parts.each) {
      slots.each.push_back(
          (lowering_.shared_at(offset, array.dtype()) + (slot + used_)).named("warp_totals"));
      offset += slots_of_scan(op_, lowering_.threads(), lowering_.target) * bytes_of(array.dtype());
    }
    used_ += count * writers;
    emit_.unrolled(
        count, [&](const Expr& n) { slots.set(n * writers, level.parts[nth_register(held, n)]); });
    lowering_.sync_tile_threads();
    const Expr own = place(digit, 0);
    const int64_t apart = (reverse_ ? -digit.stride : digit.stride) / copies;
    emit_.unrolled(count, [&](const Expr& n) {
      const Expr i = nth_register(held, n);
      const auto part = [&](const Expr& k) { return slots[n * writers + (k - own) * apart]; };
      level.totals.set(i, part(0));
      emit_.unrolled(digit.size - 1, [&](const Expr& k) {
        const Exprs before = level.totals[i];
        const Exprs after = combine(before, part(k + 1));
        level.parts.set(i,
                        choose(equal(own, k + 1), level.includes ? after : before, level.parts[i]));
        level.totals.set(i, after);
      });
    });
  }

  Lowering& lowering_;
  Emitter& emit_;
  Tiles& tiles_;
  const Op* op_;
  const Type& type_;
  bool reverse_;
  std::vector<Digit> digits_;
  std::vector<Digit> alike_;  // The digits within a warp that are done with.
  int64_t used_ = 0;          // Slots of shared memory.
};

}  // namespace

void lower_scan(Lowering& lowering, const Op* op) { Scan(lowering, op).run(); }

}  // namespace tile
