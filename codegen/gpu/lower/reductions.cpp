// A reduction folds each thread's registers, then the threads of each warp, and then the warps.
#include <numeric>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

class Reduction {
 public:
  Reduction(Lowering& lowering, const Op* op)
      : lowering_(lowering),
        emit_(lowering.emit),
        tiles_(lowering.tiles),
        op_(op),
        type_(op->operand(0)->type),
        dim_(op->attributes.integer("dim")),
        combine_(combine_of(op)),
        count_(registers_of(op->result()->type)),
        totals_(tiles_.new_array(op->result())) {}

  void run() {
    tiles_.prepare(op_->operand(0));
    across_live_registers();
    if (!op_->attributes.flag("in_threads")) {
      within_warps();
    } else if (lowering_.target.sinks_arithmetic) {
      // With no shuffle to hold the fold here, its lanes would stay live until its use, and spill.
      emit_.call({"pin", {count_}}, {totals_});
    }
    if (goes_in_parts(op_, lowering_.target)) {
      across_warps_one_by_one();
    } else if (op_->attributes.has("offset")) {
      across_warps();
    }
    tiles_.bind_registers(op_->result(), totals_);
  }

 private:
  Expr combine(const Expr& a, const Expr& b) { return tiles_.apply(combine_, {a, b}); }

  // Most threads of a wide row have only live lanes, or only dead ones.
  void across_live_registers() {
    const Value* tile = op_->operand(0);
    const Op* mask = tile->defined_by(OpKind::Mask);
    const Scalar identity = identity_of(combine_, type_.dtype);
    if (!mask || tiles_.is_array(tile) || mask->attributes.integer("dim") != dim_ ||
        fill_of(mask) != identity || !lowering_.branches_on(type_, dim_)) {
      return across_registers(tile);
    }
    const auto is_live = [&](int64_t i) {
      return tiles_.is_live(type_, dim_, mask->operand(1), i);
    };
    const auto skip = [&] {
      emit_.unrolled(count_,
                     [&](const Expr& r) { totals_.set(r, emit_.constant(identity, type_.dtype)); });
    };
    emit_.when(
        is_live(registers_of(type_) - 1), [&] { across_registers(mask->operand(0)); },
        [&] { emit_.when(is_live(0), [&] { across_registers(tile); }, skip); });
  }

  // A few chains side by side, so that one instruction need not wait for the one before.
  void across_registers(const Value* tile) {
    if (const auto pairs = tiles_.pairs_behind(tile); pairs && lowering_.target.has_pair_max &&
                                                      combine_ == OpKind::Max && count_ == 1 &&
                                                      registers_of(type_) <= kMostUnrolled) {
      return totals_.set(0, emit_.call({"maximum_of_pairs", {registers_of(type_)}}, {*pairs},
                                       Type::scalar(DType::F32)));
    }
    Ints kept = ascending(type_.rank());
    std::erase(kept, dim_);
    kept.resize(op_->result()->type.rank(), -1);
    const Layout along = select_dims(type_.layout, {dim_});
    const int64_t length = count_owned(along, Owner::Register);
    const int64_t chains = std::gcd(length, count_ >= 4 ? 1 : 4 / next_power_of_two(count_));
    const auto reduce_one = [&](const Expr& r) {
      const Expr first = map_register(op_->result()->type.layout, type_.layout, kept, r);
      const auto element = [&](const Expr& k) {
        return tiles_.element(tile, first + map_register(along, type_.layout, {dim_}, k));
      };
      const Expr parts = emit_.array(type_.dtype, chains, "parts");
      emit_.unrolled(length, [&](const Expr& k) {
        const Expr next = element(k);
        emit_.when(
            k < chains, [&] { parts.set(k % chains, next); },
            [&] { parts.set(k % chains, combine(parts[k % chains], next)); });
      });
      Expr total = parts[0];
      for (int64_t chain = 1; chain < chains; ++chain) total = combine(total, parts[chain]);
      totals_.set(r, total);
    };
    emit_.unrolled(count_, reduce_one, 1, "r");
  }

  void within_warps() {
    for (const Digit& digit : type_.layout.dims[dim_]) {
      if (digit.owner != Owner::Thread) continue;
      const Digit threads = part_within_warp(digit, lowering_.target.warp_size);
      for (int64_t step = 1; step < threads.size; step *= 2) {
        emit_.unrolled(count_, [&](const Expr& r) {
          const Expr own = totals_[r];
          totals_.set(r, combine(own, emit_.call("shuffle_xor", {own, step * threads.stride},
                                                 Type::scalar(type_.dtype))));
        });
      }
    }
  }

  // Every thread adds up the warps' totals in the same order, and so gets the same bits.
  void across_warps() {
    const Type& result = op_->result()->type;
    Type writers = result;
    std::vector<Digit> warp_digits;
    for (const Digit& digit : type_.layout.dims[dim_]) {
      if (digit.owner == Owner::Thread)
        warp_digits.push_back(part_across_warps(digit, lowering_.target.warp_size));
    }
    std::erase_if(warp_digits, [](const Digit& digit) { return digit.size == 1; });
    const int64_t warps = count_owned(warp_digits, Owner::Thread);
    // A thread reads neighbours: the warps' totals of its one lane, or else one warp's of its
    // lanes.
    const int64_t dim = count_ > 2 ? 0 : result.rank();
    writers.layout.dims.insert(writers.layout.dims.begin() + dim, warp_digits);
    writers.shape.emplace(writers.shape.begin() + dim, warps);
    const int64_t apart = count_ > 2 ? result.elements() : 1;

    const Expr shared = lowering_.shared_of(op_, type_.dtype).named("warp_totals");
    emit_.when(tiles_.is_first_copy(writers), [&] {
      emit_.unrolled(
          count_, [&](const Expr& r) { shared.set(dense_index(tiles_, writers, r), totals_[r]); });
    });
    lowering_.sync_tile_threads();
    const auto gather_one = [&](const Expr& r) {
      const Expr row = shared + dense_index(tiles_, result, r) * (count_ > 2 ? 1 : warps);
      totals_.set(r, row[0]);
      emit_.unrolled(warps - 1, [&](const Expr& w) {
        totals_.set(r, combine(totals_[r], row[(w + 1) * apart]));
      });
    };
    emit_.unrolled(count_, gather_one, 1, "r");
  }

  void across_warps_one_by_one() {
    const Expr shared = lowering_.shared_of(op_, type_.dtype).named("warp_totals");
    for (const Digit& digit : type_.layout.dims[dim_]) {
      if (digit.owner != Owner::Thread) continue;
      const Digit warps = part_across_warps(digit, lowering_.target.warp_size);
      if (warps.size == 1) continue;
      const Expr first = tiles_.thread - tiles_.thread / warps.stride % warps.size * warps.stride;
      const auto gather_one = [&](const Expr& r) {
        lowering_.sync_tile_threads();
        shared.set(tiles_.thread, totals_[r]);
        lowering_.sync_tile_threads();
        totals_.set(r, shared[first]);
        emit_.unrolled(warps.size - 1, [&](const Expr& w) {
          totals_.set(r, combine(totals_[r], shared[first + (w + 1) * warps.stride]));
        });
      };
      emit_.unrolled(count_, gather_one, 1, "r");
    }
  }

  Lowering& lowering_;
  Emitter& emit_;
  Tiles& tiles_;
  const Op* op_;
  const Type& type_;
  int64_t dim_;
  OpKind combine_;
  int64_t count_;
  Expr totals_;
};

}  // namespace

void lower_reduce(Lowering& lowering, const Op* op) { Reduction(lowering, op).run(); }

}  // namespace tile
