#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"
#include "codegen/schedule/boxes.h"
#include "codegen/schedule/layouts.h"
#include "codegen/schedule/schedule.h"
#include "codegen/schedule/shared_tile.h"

namespace tile {
namespace {

constexpr int64_t kMostGroups = 3;
constexpr int64_t kMostMmaColumns = 256;

bool suits_tensor_cores(const Op* dot, const Target& target) {
  const Type& a = dot->operand(0)->type;
  const Type& result = dot->result()->type;
  return target.has_group_mma && (a.dtype == DType::F16 || a.dtype == DType::BF16) &&
         result.dtype == DType::F32 && a.rank() == 2 && a.size(0) % kGroupRows == 0 &&
         a.size(1) % 16 == 0 && result.size(1) % 16 == 0 && result.size(1) <= kMostMmaColumns;
}

bool is_transpose(const Op* op) {
  return op && op->is(OpKind::Arrange) &&
         op->operand(0)->type.rank() == op->result()->type.rank() &&
         std::ranges::count(op->attributes.ints("dims"), -1) == 0;
}

bool in_loop(const Op* op) {
  const Op* parent = op->parent->parent;
  return parent && (parent->is(OpKind::For) || in_loop(parent));
}

// The most groups that split the rows of every dot evenly. `num_warps` lowers that, unless the
// accumulators would then outgrow the registers.
int64_t threads_for_mma(const std::vector<Op*>& mmas, const Config& config) {
  int64_t elements = 0;
  for (const Op* mma : mmas) elements += mma->result()->type.elements();
  const int64_t wanted = std::max(config.num_warps > 0 ? config.num_warps / 4 : kMostGroups,
                                  ceil_div(elements, kMostUnrolled * kGroupThreads));
  int64_t groups = std::min(wanted, kMostGroups);
  const auto splits = [&](const Op* mma) {
    return mma->result()->type.size(0) % (groups * kGroupRows) == 0;
  };
  while (!std::ranges::all_of(mmas, splits)) --groups;
  return groups * kGroupThreads;
}

// A tile that outgrows the registers lives in memory, where a running dot cannot have it.
bool fits_registers(const Function& function, const std::vector<Op*>& mmas, int64_t threads) {
  std::unordered_set<const Value*> operands;
  for (const Op* mma : mmas) {
    for (const Value* value : {mma->operand(0), mma->operand(1)}) {
      for (; is_transpose(value->op); value = value->op->operand(0)) operands.insert(value);
      operands.insert(value);
    }
  }
  bool fits = true;
  walk(*function.body, [&](const Op* op) {
    for (const Value* result : op->result_values()) {
      fits &= operands.contains(result) || result->type.elements() <= kMostUnrolled * threads;
    }
  });
  return fits;
}

int64_t threads_for_tiles(const Function& function, const Config& config, const Target& target) {
  if (config.num_warps > 0) {
    return std::min(next_power_of_two(config.num_warps) * target.warp_size, target.max_threads);
  }
  int64_t largest = 1;
  walk(*function.body, [&](const Op* op) {
    const int64_t weight = op->is(OpKind::Dot) ? 2 : 1;
    for (const auto& result : op->results) {
      largest = std::max(largest, weight * result->type.elements());
    }
  });
  // 32 elements each keep enough loads in flight. The largest blocks leave a thread few registers.
  const int64_t wanted = next_power_of_two(ceil_div(largest, largest > 16384 ? 64 : 32));
  const int64_t least = std::clamp<int64_t>(next_power_of_two(largest), target.warp_size, 128);
  return std::clamp(wanted, least, target.max_threads);
}

class Selector {
 public:
  Selector(Function& function, const Target& target) : function_(function), target_(target) {}

  void select_dot(Op* dot, bool is_mma) {
    if (is_mma) dot->kind = OpKind::Mma;
    Value*& a = dot->operands[0];
    if (!is_mma || is_transpose(a->op) || can_ring(a)) a = to_shared(a, is_mma);
    dot->operands[1] = to_shared(dot->operand(1), is_mma);
  }

  void select_pick(Op* pick) {
    const Type& type = pick->operand(0)->type;
    if (type.is_tile() && type.elements() * bytes_of(type.dtype) <= kWindowBytes) {
      pick->operands[0] = to_shared(pick->operand(0), false);
    }
  }

  // A bulk store ends at an unknown time, so nothing else may touch its memory or publish it.
  void select_store(Op* store, const std::vector<Op*>& mmas) {
    const BoxAccess box{store};
    const Type& type = box.value()->type;
    const auto same_shape = [&](const Op* mma) { return mma->result()->type.shape == type.shape; };
    if (!target_.has_bulk_copy || bytes_of(type.dtype) != 2 ||
        std::ranges::none_of(mmas, same_shape) || contiguous_dim(box) != 1 || in_loop(store) ||
        accesses_of(*function_.body, box.tensor(), kReads | kWrites).size() > 1 ||
        std::ranges::any_of(find_all(*function_.body, OpKind::Atomic), orders_memory)) {
      return;
    }
    Builder builder = Builder::before(store);
    Value* bulk = bulk_condition(builder, box);
    if (constant_int(bulk) == 0) return;
    store->kind = OpKind::BulkStore;
    store->operands.push_back(bulk);
  }

 private:
  bool is_unwritten(const Op* access) const {
    return accesses_of(*function_.body, TensorOp(access->operand(0)), kWrites).empty();
  }

  // The producer runs ahead, and has no tiles.
  bool producer_can_compute(const Value* value) const {
    return std::ranges::all_of(inputs_of(value), [&](const Value* input) {
      const Op* op = input->op;
      return input->type.shape.empty() && !input->defined_by(OpKind::Asm) &&
             (!op || !is_access(op) || is_unwritten(op));
    });
  }

  // The producer joins the cluster's barriers only once it has filled its last slot.
  bool follows_exchange(Op* load) const {
    const Block& program = grid_of(function_)->body();
    const Op* place = program.ancestor_of(load);
    return place && std::any_of(program.ops.begin(), OpList::const_iterator(place->position),
                                [](const auto& op) { return op->is(OpKind::Exchange); });
  }

  bool can_ring(const Value* value) const {
    Op* load = value->defined_by(OpKind::Load);
    if (!load || !target_.has_bulk_copy || BoxAccess{load}.mask() || !is_unwritten(load)) {
      return false;
    }
    if (follows_exchange(load)) return false;
    for (const Op* outer = load->parent->parent; outer; outer = outer->parent->parent) {
      if (outer->attributes.flag("while")) return false;
    }
    Values needed = deciding_values(load);
    needed.insert(needed.end(), load->operands.begin(), load->operands.end());
    return std::ranges::all_of(needed, [&](const Value* v) { return producer_can_compute(v); });
  }

  Value* through_ring(Op* load) {
    const BoxAccess box{load};
    const Type& type = load->result()->type;
    Builder top = Builder::before(grid_of(function_));
    top.location = load->location;
    Value* ring = top.value(
        OpKind::Ring, {}, type.with(TypeKind::Ring),
        {{"inner", contiguous_dim(box).value_or(1)}, {"streams", int64_t{in_loop(load)}}});
    ring->name = box.tensor().op->result()->name;

    Builder builder = Builder::after(load);
    Values operands = load->operands;
    operands.insert(operands.begin() + 1, ring);
    operands.push_back(bulk_condition(builder, box));
    builder.create(OpKind::Fill, operands, {}, load->attributes);
    return builder.value(OpKind::Take, {ring}, type.with(TypeKind::Shared));
  }

  // Right after the definition, so that an operand from outside a loop is moved once.
  Value* to_shared(Value* value, bool for_mma) {
    ValueMap& done = for_mma ? swizzled_ : padded_;
    if (done.has(value)) return done(value);
    const Type type = value->type.with(TypeKind::Shared);
    Value* shared = nullptr;
    if (is_transpose(value->op)) {
      Value* source = to_shared(value->op->operand(0), for_mma);
      shared =
          Builder::after(value->op).value(OpKind::Arrange, {source}, type, value->op->attributes);
    } else if (for_mma && can_ring(value)) {
      shared = through_ring(value->op);
    } else {
      shared = Builder::after(value).value(OpKind::Stage, {value}, type,
                                           {{"swizzled", int64_t{for_mma}}});
    }
    shared->name = value->name;
    done.set(value, shared);
    return shared;
  }

  Function& function_;
  const Target& target_;
  ValueMap swizzled_;
  ValueMap padded_;
};

}  // namespace

void select_instructions(Function& function, const Config& config, const Target& target) {
  Selector selector(function, target);
  const std::vector<Op*> dots = find_all(*function.body, OpKind::Dot);
  std::vector<Op*> mmas = dots;
  std::erase_if(mmas, [&](const Op* dot) { return !suits_tensor_cores(dot, target); });
  if (!fits_registers(function, mmas, threads_for_mma(mmas, config))) mmas.clear();
  for (Op* dot : dots) selector.select_dot(dot, std::ranges::count(mmas, dot) > 0);
  for (Op* pick : find_all(*function.body, OpKind::Pick)) selector.select_pick(pick);
  remove_dead_code(*function.body);
  mmas = find_all(*function.body, OpKind::Mma);
  for (Op* store : find_all(*function.body, OpKind::Store)) selector.select_store(store, mmas);
  const int64_t threads =
      mmas.empty() ? threads_for_tiles(function, config, target) : threads_for_mma(mmas, config);
  function.attributes.set("threads", threads);
  // Told that one block may have a processor to itself, ptxas is generous with registers.
  if (!mmas.empty() || threads == target.max_threads) function.attributes.set("least_blocks", 1);
}

}  // namespace tile
