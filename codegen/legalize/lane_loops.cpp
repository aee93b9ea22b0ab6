#include "codegen/legalize/lane_loops.h"

#include <algorithm>

#include "codegen/ir/rewrite.h"
#include "codegen/legalize/masks.h"

namespace tile {
namespace {

Value* lane_of(Builder& builder, Value* tile, int64_t dim, Value* index) {
  const DType dtype = tile->dtype();
  const DType wide = bytes_of(dtype) >= 4 ? dtype : is_float(dtype) ? DType::F32 : DType::I32;
  // A sum would lose the sign of a zero.
  const OpKind combine = is_float(dtype) ? OpKind::Max : OpKind::Add;
  const Shape& shape = tile->type.shape;
  Value* is_wanted =
      builder.apply(OpKind::Eq, {lane_indices(builder, shape, dim, index->dtype()), index});
  Value* alone = builder.select(is_wanted, builder.cast(tile, wide),
                                builder.constant(identity_of(combine, wide), Type::scalar(wide)));
  return builder.cast(builder.reduce(alone, dim, combine), dtype);
}

Value* sweep_from(Builder& builder, const Shape& shape, const std::vector<bool>& swept,
                  Values coordinates, Value* carried, const SweepBody& body) {
  const size_t dim = coordinates.size();
  if (dim == shape.size()) return body(builder, coordinates, carried);
  coordinates.push_back(nullptr);
  if (!swept[dim]) return sweep_from(builder, shape, swept, coordinates, carried, body);
  const auto trip = [&](Builder& inside, Value* index, const Values& state) {
    coordinates[dim] = index;
    Value* next = sweep_from(inside, shape, swept, coordinates, carried ? state[0] : nullptr, body);
    return carried ? Values{next} : Values{};
  };
  const Op* loop = builder.loop(builder.integer(0), builder.integer(shape[dim].size),
                                builder.integer(1), carried ? Values{carried} : Values{}, trip);
  return carried ? loop->result() : nullptr;
}

void expand_pick(Op* op) {
  Integers integers;
  LaneValues lanes(integers);
  Builder builder = Builder::before(op);
  Value* tile = op->operand(0);
  const Type& type = op->result()->type;
  const int rank = tile->type.rank();
  Values indices(rank);
  std::vector<bool> swept(rank);
  Ints dims(type.rank(), -1);
  int64_t kept = 0;
  for (int dim = 0; dim < rank; ++dim) {
    Value* index = op->operand(1 + dim);
    const int64_t size = tile->type.size(dim);
    const std::optional<int64_t> along = ramp_dim(index, lanes);
    if (along && dims[*along] < 0 && type.size(*along) == size) {
      const Affine& first = lanes.of(index)->base;
      if (first.is_constant() && first.constant == 0) {
        dims[*along] = kept++;
        continue;
      }
    }
    index = builder.apply(OpKind::Min, builder.apply(OpKind::Max, index, 0), size - 1);
    indices[dim] = builder.cast(index, DType::I32);
    swept[dim] = index->type.is_tile();
  }
  const auto offer = [&](Builder& inside, Values coordinates, Value* picked) {
    Value* is_taken = inside.boolean(true);
    for (int dim = 0; dim < rank; ++dim) {
      if (!swept[dim]) coordinates[dim] = indices[dim];
      if (!swept[dim]) continue;
      is_taken = inside.both(is_taken, inside.apply(OpKind::Eq, {indices[dim], coordinates[dim]}));
    }
    Value* slice = inside.arrange(slice_at(inside, tile, coordinates), dims, type.shape);
    return inside.select(is_taken, slice, picked);
  };
  replace_op(op, {sweep(builder, tile->type.shape, swept, builder.constant({}, type), offer)});
}

}  // namespace

std::vector<bool> varying_dims(const Value* tile) {
  const Op* op = tile->op;
  const int rank = tile->type.rank();
  const bool is_known =
      op && (op->is(OpKind::Constant, OpKind::Arrange) || is_elementwise(op->kind));
  std::vector<bool> varies(rank, !is_known);
  if (!is_known) return varies;
  // Each tile is looked at once, however many paths lead to it.
  std::vector<const Value*> found{tile};
  for (size_t next = 0; next < found.size(); ++next) {
    const Op* source = found[next]->op;
    if (source && is_elementwise(source->kind)) {
      for (const Value* operand : source->operands) {
        if (operand->type.is_tile() && !contains(found, operand)) found.push_back(operand);
      }
    } else if (source && source->is(OpKind::Arrange)) {
      const std::vector<bool> inner = varying_dims(source->operand(0));
      const Ints& dims = source->attributes.ints("dims");
      for (int dim = 0; dim < rank; ++dim) {
        if (dims[dim] >= 0 && inner[dims[dim]]) varies[dim] = true;
      }
    } else if (!source || !source->is(OpKind::Constant)) {
      varies.assign(rank, true);
    }
  }
  return varies;
}

std::optional<int64_t> ramp_dim(Value* index, LaneValues& lanes) {
  if (!is_index_dtype(index->dtype())) return std::nullopt;
  const std::optional<LaneAffine>& form = lanes.of(index);
  if (!form || std::ranges::count(form->steps, 0) != std::ssize(form->steps) - 1)
    return std::nullopt;
  const auto one = std::ranges::find(form->steps, 1);
  return one == form->steps.end() ? std::nullopt : std::optional(one - form->steps.begin());
}

Value* slice_at(Builder& builder, Value* tile, const Values& coordinates) {
  for (int64_t dim = tile->type.rank() - 1; dim >= 0; --dim) {
    if (coordinates[dim]) tile = lane_of(builder, tile, dim, coordinates[dim]);
  }
  return tile;
}

Value* sweep(Builder& builder, const Shape& shape, const std::vector<bool>& swept, Value* carried,
             const SweepBody& body) {
  return sweep_from(builder, shape, swept, {}, carried, body);
}

void expand_picks(Function& function) {
  for (Op* op : find_all(*function.body, OpKind::Pick)) expand_pick(op);
}

}  // namespace tile
