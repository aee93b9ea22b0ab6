#include "codegen/gpu/schedule/memory/ring_maker.h"

#include <algorithm>

#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/gathered_rows.h"
#include "codegen/ir/notes.h"

namespace tile {
namespace {

ValueSet loaded_tiles_behind(const Value* value) {
  ValueSet inputs = inputs_of(value);
  std::erase_if(inputs,
                [](const Value* v) { return !v->type.is_tile() || !is_access(definer_of(v)); });
  return inputs;
}

}  // namespace

RingMaker::RingMaker(Function& function, const Target& target)
    : function_(function),
      target_(target),
      effects_(*function.body),
      has_producer_(target.has_tma && has_op(*function.body, OpKind::Wgmma)) {}

// The producer runs ahead, and its threads exchange nothing: a lane follows from the same lane of
// vectors, and from scalars.
bool RingMaker::producer_can_compute(const Value* value) const {
  const auto is_scalar = [](const Value* source) { return source->type.shape.empty(); };
  return std::ranges::all_of(inputs_of(value), [&](const Value* input) {
    const Op* op = input->op;
    if (op && is_access(op) && !effects_.never_changes(TensorOp(op->operand(0)))) return false;
    if (op && op->is(OpKind::Asm, OpKind::Exchange)) return false;
    if (is_scalar(input)) return std::ranges::all_of(direct_sources(input), is_scalar);
    return op && input->type.rank() == 1 &&
           (is_elementwise(op->kind) || op->is(OpKind::Iota, OpKind::Constant, OpKind::Mask,
                                               OpKind::Arrange, OpKind::Load, OpKind::Gather));
  });
}

// The producer joins the cluster's barriers only once it has filled its last slot.
bool RingMaker::follows_exchange(Op* later) const {
  const Block& program = grid_of(function_)->body();
  const Op* place = program.ancestor_of(later);
  return place && std::any_of(program.ops.begin(), OpList::const_iterator(place->position),
                              [](const auto& op) { return op->is(OpKind::Exchange); });
}

bool RingMaker::producer_can_run(Op* op, Value* offsets) const {
  if (follows_exchange(op)) return false;
  for (const Op* outer = op->parent->parent; outer; outer = outer->parent->parent) {
    if (outer->attributes.flag("while")) return false;
  }
  Values needed = deciding_values(op);
  needed.insert(needed.end(), op->operands.begin(), op->operands.end());
  if (offsets) needed.push_back(offsets);
  return std::ranges::all_of(needed, [&](const Value* v) { return producer_can_compute(v); });
}

// What a ring would be filled with: a box, which has no offsets, or gathered rows.
const std::optional<RowGather>& RingMaker::rows_of(Op* access) {
  const auto [found, is_new] = rows_.try_emplace(access);
  if (!is_new) return found->second;
  const bool is_box = access->is(OpKind::Load) && !BoxAccess{access}.mask();
  return found->second =
             is_box ? RowGather{access, nullptr, whole_run({access}, 16)} : as_row_gather(access);
}

// What keeps a load or a gather out of a ring; null if nothing does.
const char* RingMaker::obstacle(Op* access, int64_t inner) {
  if (!effects_.never_changes(TensorOp(access->operand(0))))
    return "the kernel also writes to its memory";
  const std::optional<RowGather>& rows = rows_of(access);
  if (!rows) return "its indices or its mask change along its rows";
  // A copy cannot transpose.
  if (inner >= 0 && contiguous_dim({rows->box}) != inner)
    return "it is not contiguous along the dot's depth";
  if (rows->offsets && rows->run * bytes_of(access->result()->dtype()) < kLeastCopyBytes)
    return "its rows are misaligned";
  if (!producer_can_run(rows->box, rows->offsets))
    return "its place is not known until the trip itself";
  return nullptr;
}

bool RingMaker::can_fill(const Value* value, int64_t inner) {
  Op* access = value->op;
  if (!access || !access->is(OpKind::Load, OpKind::Gather) ||
      !(has_producer_ || target_.has_async_copy)) {
    return false;
  }
  const char* reason = obstacle(access, inner);
  if (reason && is_in_loop(access))
    note_slow(access, cat("it passes through registers, since ", reason));
  return !reason;
}

Value* RingMaker::fill_and_take(Op* access, bool streams) {
  const auto& [load, offsets, run] = rows_of(access).value();
  const BoxAccess box{load};
  const Type& type = load->result()->type;
  Builder top = Builder::before(grid_of(function_));
  top.location = load->location;
  Value* ring =
      top.value(OpKind::Ring, {}, type.with(TypeKind::Ring),
                {{"inner", contiguous_dim(box).value_or(1)}, {"streams", int64_t{streams}}});
  ring->name = box.tensor().op->result()->name;

  // Ahead of whatever else reads the box, which may come to read the ring instead.
  Builder builder = load == access ? Builder::before(access) : Builder::after(access);
  Values operands = load->operands;
  Attributes attributes = load->attributes;
  operands.insert(operands.begin() + 1, ring);
  if (offsets) {
    operands.push_back(offsets);
    attributes.set("gathers", 1);
    producers_loads_.merge(loaded_tiles_behind(offsets));
  }
  Value* by_tma = has_producer_ && !offsets ? tma_condition(builder, box) : builder.boolean(false);
  if (const int64_t bytes = run * bytes_of(type.dtype);
      (offsets || has_producer_) && constant_int(by_tma) == 0 && bytes >= kLeastCopyBytes) {
    ring->op->attributes.set("copy_bytes", bytes);
  }
  operands.push_back(by_tma);
  builder.create(OpKind::Fill, operands, {}, attributes);
  return builder.value(OpKind::Take, {ring}, type.with(TypeKind::Shared));
}

// One of a scalar may be what keeps a later fill inside its tensor. One of the indices of
// gathered rows spares the consumers their loads and their arithmetic.
void RingMaker::share_assertion(Op* assertion) {
  Value*& holds = assertion->operands[0];
  if (const Op* spread = holds->defined_by(OpKind::Arrange)) holds = spread->operand(0);
  const auto checks_rows = [&](const Op* op) {
    return op->attributes.flag("gathers") && row_offsets_of(op)->type.shape == holds->type.shape;
  };
  if (!has_producer_ || !producer_can_run(assertion) ||
      (holds->type.is_tile() && !has_op(*function_.body, checks_rows))) {
    return;
  }
  assertion->attributes.set("in_producer", 1);
  producers_loads_.merge(loaded_tiles_behind(holds));
}

}  // namespace tile
