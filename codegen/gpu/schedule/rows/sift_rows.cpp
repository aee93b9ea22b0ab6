// Few lanes of a long row can be among its least k, so most need never enter a sorting network. The
// row is dealt out in hands, which lie in the registers of one thread each. Only the least lane of
// each hand is offered, and then the next, for as long as any can still get in:
//
//   offered = min(hands)
//   while any(offered < best[k - 1]):
//     best = least(offered, best)
//     offered = min(hands where hands > offered)
//
// There are at least k hands, so a few trips serve a row in any usual order, and about one serves
// a later chunk of a rolled row. At worst every lane is offered once.
#include "codegen/gpu/passes.h"
#include "codegen/ir/lane_moves.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Each trip looks at every lane of a hand.
constexpr int64_t kLongestHand = 32;
// With shorter hands the first trips cost as much as the network, and in a rolled row all do.
constexpr int64_t kShortestHand = 16;
constexpr int64_t kShortestRolledHand = 4;
// Below this, the barriers of a trip outweigh what it saves.
constexpr int64_t kShortestRow = 512;
// For a hand, the next chunk, and the network.
constexpr int64_t kRegisters = 128;

class Sifter {
 public:
  Sifter(LeastOp least, int64_t hands)
      : least_(least), dim_(least.dim()), offer_(least.ranks()[0]->type) {
    offer_.shape[dim_] = hands;
  }

  Value* build(Builder& b) const {
    Value* row = least_.ranks()[0];
    Type dealt = offer_;
    dealt.shape.emplace_back(row->type.size(dim_) / offer_.size(dim_));
    Value* hands = b.value(OpKind::Deal, {row}, dealt, {{"dim", dim_}});
    const auto trip = [&](Builder& inside, Value*, const Values& carried) {
      Value* best = inside.value(OpKind::Least, {carried[1], carried[2]}, carried[2]->type,
                                 least_.op->attributes);
      return state(inside, lanes_after(inside, hands, carried[1]), best);
    };
    Op* loop = b.loop(b.integer(0), b.integer(dealt.shape.back().size), b.integer(1),
                      state(b, hands, least_.best()[0]), trip);
    loop->attributes.set("while", 1);
    return loop->result(2);
  }

 private:
  // What the loop carries: whether to go on, the offered lanes, and the best.
  Values state(Builder& b, Value* hands, Value* best) const {
    Value* offered = b.reduce(hands, offer_.rank(), OpKind::Min);
    if (is_constant(best)) return {b.boolean(true), offered, best};
    Value* last = pick_along(b, best, dim_, b.integer(best->type.size(dim_) - 1), offer_.shape);
    Value* goes_on = b.cast(b.less(offered, last), DType::I32);
    while (goes_on->type.is_tile())
      goes_on = b.reduce(goes_on, goes_on->type.rank() - 1, OpKind::Or);
    return {b.apply(OpKind::Ne, goes_on, 0), offered, best};
  }

  Value* lanes_after(Builder& b, Value* hands, Value* offered) const {
    Ints dims = ascending(offer_.rank());
    dims.push_back(-1);
    Value* gone = b.constant(identity_of(OpKind::Min, offer_.dtype), Type::scalar(offer_.dtype));
    return b.select(b.less(b.arrange(offered, dims, hands->type.shape), hands), hands, gone);
  }

  LeastOp least_;
  int64_t dim_;
  Type offer_;
};

}  // namespace

void sift_rows(Function& function, const Target& target) {
  const int64_t threads = function.attributes.integer("threads");
  for (Op* op : find_all(*function.body, OpKind::Least)) {
    const LeastOp least{op};
    const Type& row = least.ranks()[0]->type;
    const int64_t length = row.size(least.dim());
    const int64_t wanted = next_power_of_two(op->result()->type.size(least.dim()));
    const int64_t hand = std::min(ceil_div(row.elements(), threads), kLongestHand);
    const int64_t hands = std::min(std::max(wanted, next_power_of_two(ceil_div(length, hand))),
                                   power_of_two_in(length));
    const int64_t shortest = is_constant(least.best()[0]) ? kShortestHand : kShortestRolledHand;
    if (op->results.size() > 1 || length < std::max(kShortestRow, shortest * wanted) ||
        length < kShortestRolledHand * hands) {
      continue;
    }
    Builder b = Builder::before(op);
    replace_op(op, {Sifter(least, hands).build(b)});
    // One block then looks through its hands while another waits in its network.
    if (!function.attributes.has("least_blocks") && row.elements() <= kLongestHand * threads &&
        wanted <= threads) {
      function.attributes.set("least_blocks",
                              std::max<int64_t>(target.registers / (kRegisters * threads), 1));
    }
  }
}

}  // namespace tile
