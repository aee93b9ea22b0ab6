#include "codegen/gpu/launches/packable.h"

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/analysis/sharing.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/gpu/schedule/dots/operand_views.h"

namespace tile {
namespace {

bool is_read(const Value* value) { return value->op && is_access(value->op); }

// Whether another launch can repeat what gives this value, knowing only the trip.
bool can_repeat(const Value* value) {
  const Op* op = value->op;
  if (!op) return is_loop_index(value);
  if (!is_access(op)) {
    return op->is(OpKind::Param) || op->attributes.flag("pure") ||
           (op->blocks.empty() && !is_dot(op) && !has_effect(op));
  }
  return std::ranges::none_of(op->operands, [](const Value* place) {
    return std::ranges::any_of(inputs_of(place), is_read);
  });
}

// The other launch runs first, so no check in this kernel may be what keeps its reads in bounds.
bool find_trips(const Function& function, Op* dot, Packable& operand) {
  const ValueSet inputs = inputs_of(operand.tile);
  if (!std::ranges::all_of(inputs, can_repeat) || has_op(*function.body, OpKind::Assert))
    return false;
  for (Op* around = dot->parent->parent; around; around = around->parent->parent) {
    const bool is_grid = around->is(OpKind::Grid);
    if (!is_grid && (!around->is(OpKind::For) || ForOp{around}.is_while())) return false;
    for (const int64_t i : descending(is_grid ? std::ssize(around->operands) : 1)) {
      Value* index = around->body().argument(i);
      Values& list = inputs.contains(index) ? operand.indices : operand.ignored;
      list.insert(list.begin(), index);
    }
  }
  operand.reads = find_all(*function.body, [&](Op* op) {
    return is_access(op) && !op->results.empty() && inputs.contains(op->result());
  });
  return !operand.reads.empty() && std::ranges::all_of(deciding_values(dot), host_computes);
}

bool lies_along(const Packable& operand, int64_t dim) {
  if (operand.is_copied) return contiguous_dim(operand.box()) == dim;
  return std::ranges::any_of(operand.reads, [&](Op* read) {
    const auto along = read->is(OpKind::Load) ? contiguous_dim({read}) : std::nullopt;
    const Type& type = read->result()->type;
    return along && type.rank() > 1 && type.shape[*along] == operand.tile->type.shape[dim];
  });
}

}  // namespace

bool Packable::repeats_along(int64_t dim) const {
  const TensorOp tensor = box().tensor();
  return !contains(box().dims(), dim) &&
         (constant_int(tensor.stride(dim)) == 0 || constant_int(tensor.size(dim)) == 1);
}

std::optional<Packable> as_packable(const Function& function, int64_t number, bool is_copied,
                                    const Target& target) {
  Op* dot = find_all(*function.body, OpKind::Dot).at(number / 2);
  const int64_t side = number % 2;
  Value* whole = dot->operand(side);
  const Values narrow = narrow_operands(dot, target);
  Value* source = narrow.empty() ? beneath_views(whole) : narrow[side];
  const bool in_parts = narrow.empty() && splits_operands(dot, target);
  const bool has_unit =
      in_parts || !narrow.empty() || is_float8(source->dtype()) || warps_take_inputs(dot, target);
  if (!has_unit || function.attributes.flag("follows_addresses")) return std::nullopt;

  if (is_copied && !source->defined_by(OpKind::Load)) return std::nullopt;
  Packable operand{.is_copied = is_copied,
                   .tile = is_copied ? source : whole,
                   .dtype = in_parts ? DType::BF16 : source->dtype(),
                   .in_parts = in_parts};
  const int64_t last = whole->type.rank() - 1;
  const auto in_tile = [&](int64_t dim) { return is_copied ? dim_beneath_views(whole, dim) : dim; };
  const int64_t depth = in_tile(side == 0 ? last : last - 1);
  const int64_t outer = in_tile(side == 0 ? last - 1 : last);
  if (operand.is_copied) {
    const Ints& dims = operand.box().dims();
    if (contains(dims, -1) || dims[depth] == dims[outer]) return std::nullopt;
    operand.reads = {source->op};
  } else if (!find_trips(function, dot, operand)) {
    return std::nullopt;
  }
  const Effects effects(*function.body);
  for (const Op* read : operand.reads) {
    if (!effects.never_changes(TensorOp(read->operand(0)))) return std::nullopt;
  }
  const bool stays = loads_either_way(operand.dtype, target) && lies_along(operand, outer);
  operand.inner = stays ? outer : depth;
  operand.transposes = !stays && lies_along(operand, outer);
  return operand;
}

}  // namespace tile
