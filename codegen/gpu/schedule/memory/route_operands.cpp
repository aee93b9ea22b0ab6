// Decides how each operand reaches its dot, and makes that explicit. In attention:
//
//   k = load(K)            fill(ring, K); k = take(ring)   what is in memory gets a ring
//   wgmma(softmax(s), v)   as it is                        a computed left one stays in registers
//   wgmma(p, v * scale)    wgmma(p, stage(v * scale))      the rest is written to shared memory
#include <algorithm>
#include <map>
#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/overlap.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/memory/ring_maker.h"
#include "codegen/ir/notes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// How a reader needs a tile to lie in shared memory.
struct Storage {
  bool swizzled = false;
  int64_t inner = -1;  // The dimension that must be contiguous, if any.
  int64_t grain = 0;   // The bytes of a thread's reads, if the swizzle may be fitted to them.
  auto operator<=>(const Storage&) const = default;
};

// The load of which this tile is a function, element by element; else null.
Op* load_behind(const Value* tile) {
  const Op* op = tile->op;
  if (!op || op->is(OpKind::Load)) return tile->op;
  if (!is_elementwise(op->kind) && !op->is(OpKind::Mask)) return nullptr;
  const auto is_tile = [](const Value* operand) { return operand->type.is_tile(); };
  return load_behind(*std::ranges::find_if(op->operands, is_tile));
}

// A transpose costs nothing in shared memory, so masks and casts go beneath it.
Value* with_transpose_last(Value* tile) {
  const Op* op = tile->op;
  if (!op || !op->is(OpKind::Mask, OpKind::Cast)) return tile;
  const Op* transpose = with_transpose_last(op->operand(0))->op;
  if (!is_transpose(transpose)) return tile;
  Attributes attributes = op->attributes;
  if (op->is(OpKind::Mask))
    attributes.set("dim", transpose->attributes.ints("dims")[attributes.integer("dim")]);
  Values operands = op->operands;
  operands[0] = transpose->operand(0);
  Builder builder = Builder::after(tile);
  Value* beneath =
      builder.value(op->kind, operands, operands[0]->type.with(tile->dtype()), attributes);
  return builder.value(OpKind::Arrange, {beneath}, tile->type, transpose->attributes);
}

// For a box that is read back into registers: one that a TMA copy can lay out.
bool suits_a_ring(BoxAccess box) {
  const Type& type = box.value()->type;
  const auto inner = contiguous_dim(box);
  if (!inner || type.rank() > 2 || box.mask()) return false;
  const int64_t row_bytes = type.size(*inner) * bytes_of(type.dtype);
  if (type.rank() == 1) return row_bytes % 16 == 0 && type.size(0) <= kMostBoxSide;
  return row_bytes % 32 == 0 && type.size(1 - *inner) % 8 == 0;
}

bool is_beside_dots(const Op* load) {
  return std::ranges::any_of(load->parent->ops,
                             [](const auto& op) { return op->is(OpKind::Wgmma); });
}

// Whether it follows a loop of dots.
bool is_in_epilogue(const Op* load) {
  return std::any_of(load->parent->ops.begin(), load->position, [](const auto& op) {
    return op->is(OpKind::For) && has_op(op->body(), OpKind::Wgmma);
  });
}

// The op of its block that is or holds that.
Op* first_user(const Op* load) {
  return std::find_if(
             load->position, load->parent->ops.end(),
             [&](const auto& op) { return contains(all_operands(op.get()), load->result()); })
      ->get();
}

// At any one time.
int64_t most_staged_bytes(const Block& block) {
  std::unordered_map<const Op*, int64_t> freed_by;
  int64_t held = 0;
  int64_t most = 0;
  for (const auto& op : block.ops) {
    if (op->is(OpKind::Stage)) {
      held += op->result()->type.bytes();
      freed_by[last_holder(op.get())] += op->result()->type.bytes();
    }
    most = std::max(most, held);
    for (const auto& inner : op->blocks) most = std::max(most, held + most_staged_bytes(*inner));
    held -= freed_by[op.get()];
  }
  return most;
}

class Router {
 public:
  Router(Function& function, const Target& target)
      : function_(function), target_(target), rings_(function, target) {}

  void route_assertion(Op* assertion) { rings_.share_assertion(assertion); }

  void route_dot(Op* dot) {
    for (const size_t i : {0, 1}) {
      if (dot->is(OpKind::Wgmma)) dot->operands[i] = with_transpose_last(dot->operand(i));
    }
    if (!stays_in_registers(dot))
      dot->operands[0] = to_shared(dot->operand(0), storage_for(dot, 1));
    dot->operands[1] = to_shared(dot->operand(1), storage_for(dot, 0));
    if (const int64_t sharers = warpgroups_along_columns(dot); sharers > 1)
      fit_panels(dot->operand(1), 1, dot->result()->type.size(1) / sharers);
  }

  // A load from memory would have to start so early that its registers crowd out the dots'.
  void route_load(Op* load) {
    if (!rings_.has_producer() || rings_.is_the_producers(load->result())) return;
    Value* shared = taken_.contains(load) ? taken_.at(load) : own_ring(load);
    if (!shared) return;
    const Type type = load->result()->type;
    Builder builder = type.rank() == 1 ? Builder::after(shared) : Builder::before(first_user(load));
    builder.location = load->location;
    replace_op(load, {builder.value(OpKind::Convert, {shared}, type)});
  }

  // A TMA store ends at an unknown time, so nothing else may touch its memory or publish it.
  // Those that add may land in any order.
  void route_store(Op* store, const std::vector<Op*>& wgmmas) {
    const BoxAccess box{store};
    const Type& type = box.value()->type;
    const auto same_shape = [&](const Op* wgmma) {
      return wgmma->result()->type.shape == type.shape;
    };
    if (!target_.has_tma || std::ranges::none_of(wgmmas, same_shape) || contiguous_dim(box) != 1) {
      return;
    }
    const auto adds = [](const Op* op) { return op->attributes.flag("adds"); };
    const Effects effects(*function_.body);
    const auto all = effects.accesses_to(box.tensor());
    const bool is_alone =
        bytes_of(type.dtype) == 2 && all.size() == 1 && never_repeats_a_place(store);
    if (!(is_alone || std::ranges::all_of(all, adds)) || effects.orders(box.tensor())) return;
    Builder builder = Builder::before(store);
    Value* by_tma = tma_condition(builder, box);
    // Without TMA too, each warp then writes along its rows.
    if (constant_int(by_tma) == 0 && (adds(store) || box.mask())) return;
    store->kind = OpKind::TmaStore;
    store->operands.push_back(by_tma);
    const auto is_beside = [&](const Op* wgmma) { return wgmma->parent == store->parent; };
    if (is_in_loop(store) && std::ranges::any_of(wgmmas, is_beside))
      store->attributes.set("streams", 1);
  }

 private:
  // Null if the load had better go straight to registers.
  Value* own_ring(Op* load) {
    if (!suits_a_ring({load})) return nullptr;
    const bool is_beside = is_beside_dots(load);
    if (!is_beside && !is_in_epilogue(load)) return nullptr;
    const bool streams = is_beside && is_in_loop(load);
    // Three stages hide a load. Two are worth more than a wait in every trip.
    const int64_t room = spare_bytes(streams ? 2 : 3);
    if (const Type& type = load->result()->type;
        type.bytes() > room && !(streams && type.rank() == 1)) {
      if (!streams) {
        note_slow(load, "it is loaded only after the dots, since shared memory is full",
                  "lower the block sizes");
      }
      return nullptr;
    }
    Builder before = Builder::before(load);
    if (!rings_.can_fill(load->result()) || constant_int(tma_condition(before, {load})) == 0)
      return nullptr;
    Value* shared = rings_.fill_and_take(load, streams);
    shared->op->operand(0)->op->attributes.set("read_back", 1);
    return shared;
  }

  // What is left beside so many stages of the dots' rings, and a buffer for each warp's store.
  int64_t spare_bytes(int64_t stages) const {
    constexpr int64_t kBytesForEachThread = 68;
    int64_t bytes =
        target_.shared_bytes - function_.attributes.integer("threads") * kBytesForEachThread;
    for (const Op* ring : find_all(*function_.body, OpKind::Ring))
      bytes -= ring->result()->type.bytes();
    for (const auto& [access, shared] : taken_) {
      if (shared->op->operand(0)->op->attributes.flag("streams"))
        bytes -= (stages - 1) * shared->type.bytes();
    }
    return bytes - most_staged_bytes(*function_.body);
  }

  int64_t warpgroups_along_columns(const Op* dot) const {
    if (!dot->is(OpKind::Wgmma)) return 1;
    const int64_t warpgroups = function_.attributes.integer("threads") / kWarpgroupThreads;
    return WarpgroupSplit(dot->result()->type.size(0), warpgroups).along_columns;
  }

  // Lets a reader start at any multiple of `share` along this dimension of a shared tile.
  static void fit_panels(const Value* shared, int64_t dim, int64_t share) {
    Op* op = shared->op;
    if (op->is(OpKind::Arrange))
      return fit_panels(op->operand(0), op->attributes.ints("dims")[dim], share);
    Attributes& facts = (op->is(OpKind::Take) ? op->operand(0)->op : op)->attributes;
    if (facts.integer("inner", dim) != dim) return;
    facts.set("widest_panel", std::gcd(facts.integer("widest_panel", kBankBytes),
                                       share * bytes_of(shared->dtype())));
  }

  bool stays_in_registers(const Op* dot) {
    const Value* a = dot->operand(0);
    if (dot->is(OpKind::Dot) || is_transpose(a->op) || can_ring(a, storage_for(dot, 1)))
      return false;
    const bool is_outer = a->block() != dot->parent;
    if (dot->is(OpKind::Wgmma))
      return bytes_of(a->dtype()) == 2 && warpgroups_along_columns(dot) == 1 &&
             (!is_outer || can_hold(a));
    const int64_t room = kMostHeldBytes * function_.attributes.integer("threads");
    return comes_from_dot(a) || (is_outer && a->type.bytes() <= room);
  }

  // The left operands of wgmma that outlive a loop share one allowance of registers.
  bool can_hold(const Value* operand) {
    if (held_.contains(operand)) return true;
    int64_t bytes = operand->type.bytes();
    for (const Value* other : held_)
      bytes += other->block() == operand->block() ? other->type.bytes() : 0;
    return bytes <= kMostHeldBytes * function_.attributes.integer("threads") &&
           held_.insert(operand).second;
  }

  Storage storage_for(const Op* dot, int64_t k_dim) const {
    const DType dtype = dot->operand(0)->dtype();
    if (dot->is(OpKind::Dot)) return {};
    if (dot->is(OpKind::Wgmma)) return {true, bytes_of(dtype) == 2 ? -1 : k_dim};
    const int64_t batch_rank = dot->result()->type.rank() - 2;
    if (!loads_either_way(dtype, target_))
      return {true, batch_rank + k_dim, read_bytes(dot, target_)};
    return {true, batch_rank == 0 ? -1 : contiguous_side(dot->operand(1 - k_dim))};
  }

  bool can_ring(const Value* value, const Storage& storage) {
    return storage.swizzled && rings_.can_fill(value, storage.inner);
  }

  Value* stage(Value* value, const Storage& storage) const {
    Attributes attributes{{"swizzled", int64_t{storage.swizzled}}};
    if (rings_.has_producer() && storage.swizzled && value->op && is_in_loop(value->op))
      attributes.set("streams", 1);
    if (storage.inner >= 0) attributes.set("inner", storage.inner);
    if (storage.grain > 0) attributes.set("grain", storage.grain);
    if (Op* load = load_behind(value); load && value->type.rank() == 2 && storage.inner >= 0 &&
                                       contiguous_dim({load}) == 1 - storage.inner) {
      attributes.set("transposes_runs_of", aligned_run({load}, target_.vector_bytes));
    }
    return Builder::after(value).value(OpKind::Stage, {value}, value->type.with(TypeKind::Shared),
                                       attributes);
  }

  // Right after the definition, so that an operand from outside a loop is moved once.
  Value* to_shared(Value* value, const Storage& storage) {
    Value*& shared = moved_[{value, storage}];
    if (shared) return shared;
    if (const Op* op = value->op; is_transpose(op)) {
      Storage before = storage;
      if (storage.inner >= 0) before.inner = op->attributes.ints("dims")[storage.inner];
      shared = Builder::after(value).value(OpKind::Arrange, {to_shared(op->operand(0), before)},
                                           value->type.with(TypeKind::Shared), op->attributes);
    } else if (can_ring(value, storage)) {
      Value*& taken = taken_[value->op];
      shared = taken = taken ? taken : rings_.fill_and_take(value->op, is_in_loop(value->op));
    } else {
      shared = stage(value, storage);
    }
    shared->name = value->name;
    return shared;
  }

  Function& function_;
  const Target& target_;
  RingMaker rings_;
  ValueSet held_;
  std::unordered_map<const Op*, Value*> taken_;  // By the access whose ring a dot reads.
  std::map<std::pair<const Value*, Storage>, Value*> moved_;
};

}  // namespace

void route_operands(Function& function, const Target& target) {
  Router router(function, target);
  walk(*function.body, [&](Op* op) {
    if (is_dot(op)) router.route_dot(op);
  });
  for (Op* check : find_all(*function.body, OpKind::Assert)) router.route_assertion(check);
  remove_dead_code(*function.body);
  for (Op* load : find_all(*function.body, OpKind::Load)) router.route_load(load);
  remove_dead_code(*function.body);
  const std::vector<Op*> wgmmas = find_all(*function.body, OpKind::Wgmma);
  for (Op* store : find_all(*function.body, OpKind::Store)) router.route_store(store, wgmmas);
}

}  // namespace tile
