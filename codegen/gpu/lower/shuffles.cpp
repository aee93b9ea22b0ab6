// A `pick` or a `convert` that has {sources}: no element leaves its warp.
#include <span>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/moves.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

class Shuffler {
 public:
  Shuffler(Lowering& lowering, const Op* op)
      : lowering_(lowering),
        op_(op),
        sources_(op->attributes.ints("sources")),
        partners_(op->attributes.ints("partners")),
        source_(lowering.tiles.registers(op->operand(0))),
        result_(lowering.tiles.new_array(op->result())) {}

  void run() {
    const int64_t count = std::ssize(partners_);
    if (!is_regular()) {
      for (int64_t i = 0; i < count; ++i) result_.set(i, gathered(i));
    } else if (sources_[0] == 0 && partners_[0] == 0) {
      lowering_.emit.copy(result_, source_, count);
    } else {
      lowering_.emit.unrolled(
          count, [&](const Expr& i) { result_.set(i, fetched(i ^ sources_[0], partners_[0])); });
    }
    lowering_.tiles.bind_registers(op_->result(), result_);
  }

 private:
  // Whether the same bits flip in the number of every register, and of every thread.
  bool is_regular() const {
    const auto follows_first = [&](int64_t i) {
      return sources_[i] == (i ^ sources_[0]) && partners_[i] == partners_[0];
    };
    return sources_.size() == partners_.size() && partners_[0] != Shuffles::kComputed &&
           std::ranges::all_of(ascending(std::ssize(partners_)), follows_first);
  }

  Expr fetched(const Expr& index, int64_t partner, const Expr& thread = {}) const {
    const Expr own = source_[index];
    const Type type = Type::scalar(own.dtype());
    if (partner == Shuffles::kComputed) return lowering_.emit.call("shuffle", {own, thread}, type);
    return partner == 0 ? own : lowering_.emit.call("shuffle_xor", {own, partner}, type);
  }

  // For register `i` of the result: the register and the thread that hold its element.
  std::pair<Expr, Expr> holder_of(int64_t i) const {
    const Layout& layout = op_->operand(0)->type.layout;
    const int64_t warp_size = lowering_.target.warp_size;
    const Exprs at = source_coordinates(lowering_, op_, i);
    Expr index = 0;
    Expr thread = 0;
    int64_t bits = 0;
    for (size_t dim = 0; dim < at.size(); ++dim) {
      int64_t lanes = 1;
      for (const Digit& digit : split_at_warps(layout.dims[dim], warp_size)) {
        const Expr part = at[dim] / lanes % digit.size * digit.stride;
        lanes *= digit.size;
        if (digit.owner == Owner::Register) {
          index = index + part;
        } else if (digit.stride < warp_size) {
          thread = thread + part;
          bits += (digit.size - 1) * digit.stride;
        }
      }
    }
    return {index, thread + (lowering_.tiles.thread & (warp_size - 1 - bits))};
  }

  Expr gathered(int64_t i) {
    const size_t each = sources_.size() / partners_.size();
    if (!op_->attributes.has("leaders")) return fetched(sources_[i], partners_[i]);
    const int64_t leader = op_->attributes.ints("leaders")[i];
    const auto candidates = std::span(sources_).subspan(i * each, each);
    const auto like = std::span(sources_).subspan(leader * each, each);
    if (leader == i) {
      holders_[i] = holder_of(i);
    } else if (std::ranges::equal(candidates, like)) {
      return result_[leader];
    }
    const auto& [index, thread] = holders_.at(leader);
    Expr element = fetched(candidates[0], partners_[i], thread);
    for (size_t k = 1; k < each && candidates[k] != Shuffles::kNone; ++k)
      element =
          select(equal(index, like[k]), fetched(candidates[k], partners_[i], thread), element);
    return element;
  }

  Lowering& lowering_;
  const Op* op_;
  const Ints& sources_;
  const Ints& partners_;
  Expr source_;
  Expr result_;
  std::map<int64_t, std::pair<Expr, Expr>> holders_;
};

}  // namespace

void lower_by_shuffles(Lowering& lowering, const Op* op) { Shuffler(lowering, op).run(); }

void lower_deal(Lowering& lowering, const Op* op) {
  lowering.tiles.bind(op->result(), lowering.tiles.owned_registers(op->operand(0), op));
}

}  // namespace tile
