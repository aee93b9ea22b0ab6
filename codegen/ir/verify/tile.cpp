#include <algorithm>

#include "codegen/ir/access.h"
#include "codegen/ir/pointwise.h"
#include "codegen/ir/verify/rules.h"

namespace tile::rules {
namespace {

void check_elementwise(const Op& op) {
  const Type& type = op.result()->type;
  const DType from = op.operands.back()->dtype();
  const bool selects = op.is(OpKind::Select);
  bool has_shape = type.is_scalar();
  for (size_t i = 0; i < op.operands.size(); ++i) {
    require(spreads_over(op.operand(i), type), "an operand has another shape or layout");
    require(op.operand(i)->dtype() == (selects && i == 0 ? DType::Bool : from), "dtypes differ");
    has_shape |= op.operand(i)->type.is_tile();
  }
  require(has_shape, "the result is a tile but no operand is");
  require(!has_trait(op.kind, kFloatOnly) || is_float(from), "it needs floats");
  require(!has_trait(op.kind, kIntOnly) || !is_float(from), "it needs integers");
  if (op.is(OpKind::Bitcast)) {
    require(bytes_of(from) == bytes_of(type.dtype), "widths differ");
  } else if (!op.is(OpKind::Cast)) {
    require(type.dtype == (has_trait(op.kind, kCompares) ? DType::Bool : from), "wrong dtype");
  }
}

void check_for(ForOp loop) {
  check_yields(*loop.op);
  require(loop.op->operands.size() == ForOp::kBounds + loop.carried_count() &&
              loop.op->body().arguments.size() == 1 + loop.carried_count(),
          "wrong number of carried values");
  require(!loop.is_while() || loop.carried(0)->type == Type::scalar(DType::Bool),
          "the test is not a bool");
  for (const Value* bound : {loop.begin(), loop.end(), loop.step()}) {
    require(is_index(bound) && bound->type == loop.index()->type, "a bound has the wrong type");
  }
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    const Type& type = loop.op->result(i)->type;
    require(loop.initial(i)->type == type && loop.carried(i)->type == type,
            "a carried value changes type");
  }
}

void check_arrange(const Op& op) {
  const Type& from = op.operand(0)->type;
  const Type& to = op.result()->type;
  const Ints& dims = op.attributes.ints("dims");
  require(from.dtype == to.dtype && dims.size() == to.shape.size(), "wrong dtype or rank");
  for (int i = 0; i < to.rank(); ++i) {
    if (dims[i] < 0) continue;
    require(dims[i] < from.rank() && std::ranges::count(dims, dims[i]) == 1, "bad dims");
    const Dim& source = from.shape[dims[i]];
    require(source == to.shape[i] || source.is_axis() || to.shape[i].is_axis(), "a size changes");
  }
  for (int i = 0; i < from.rank(); ++i) {
    require(std::ranges::count(dims, i) == 1 || from.size(i) <= 1, "it drops a dimension");
  }
}

void check_reduce(const Op& op) {
  Shape shape = op.operand(0)->type.shape;
  shape.erase(shape.begin() + checked_dim(op));
  if (op.attributes.flag("in_threads")) shape.push_back(op.result()->type.shape.at(shape.size()));
  require(op.result()->type.shape == shape && op.result()->dtype() == op.operand(0)->dtype(),
          "wrong result type");
  check_combine(op);
}

// The type, with the lanes that `other` has along the op's {dim}.
Type as_long_as(const Op& op, Type type, const Value* other) {
  const int64_t dim = checked_dim(op);
  require(type.rank() == other->type.rank(), "ranks differ");
  type.shape[dim] = other->type.shape[dim];
  return type;
}

void check_least(const Op& op) {
  const size_t tiles = op.results.size();
  require((tiles == 1 || tiles == 2) && op.operands.size() == 2 * tiles,
          "it needs one or two tiles of ranks, and as many of the best");
  for (size_t i = 0; i < tiles; ++i) {
    const Type& type = op.result(i)->type;
    require(is_signed_int(type.dtype) && type.shape == op.result()->type.shape &&
                op.operand(tiles + i)->type == type &&
                op.operand(i)->type == as_long_as(op, type, op.operand(0)),
            "a tile has the wrong type");
  }
}

// A scan, a fold or a sort.
void check_along_axis(const Op& op) {
  const size_t tiles = op.results.size();
  const Type& type = op.operand(0)->type;
  const bool has_live = op.is(OpKind::AssociativeScan) && op.operands.size() == tiles + 2;
  require(op.operands.size() == tiles + (has_live ? 2 : 1) && is_index(op.operand(tiles)),
          "it needs a tile for each result, and a count");
  require(!has_live || op.operands.back()->type == type.with(DType::Bool), "bad live lanes");
  for (size_t i = 0; i < tiles; ++i) {
    const Type& own = op.operand(i)->type;
    require(op.result(i)->type == (op.is(OpKind::Sort) ? as_long_as(op, own, op.result()) : own) &&
                own.shape == type.shape,
            "a tile changes type, or shapes differ");
  }
  require(type.shape[checked_dim(op)].is_axis(), "dim is not an axis");
  if (op.is(OpKind::Sort)) return require(op.result(1)->dtype() == DType::I32, "bad positions");
  check_yields(op);
  require(op.body().arguments.size() == 2 * tiles, "it needs two arguments for each tile");
  for (size_t i = 0; i < 2 * tiles; ++i) {
    require(op.body().argument(i)->type == op.result(i % tiles)->type, "bad argument");
  }
}

void check_box(BoxAccess box) {
  const Type& type = box.value()->type;
  require(type.dtype == box.tensor().dtype() && type.rank() == box.rank(), "wrong dtype or rank");
  const size_t end = box.mask_position();
  const bool gathers = box.op->attributes.flag("gathers");
  require(box.op->operands.size() == end + (gathers ? 1 : 0) + (box.mask() ? 1 : 0),
          "wrong number of operands");
  require(!gathers || box.op->operand(end)->type.shape == Shape{type.shape.at(box.dim_along(-1))},
          "it needs an offset for each row");
  for (size_t i = box.first_origin(); i < end; ++i) {
    require(is_index(box.op->operand(i)), "an origin or count is not an integer scalar");
  }
  for (const int64_t dim : box.dims()) require(dim < box.tensor().rank(), "bad dims");
  require(!box.mask() || (spreads_over(box.mask(), type) && box.mask()->dtype() == DType::Bool),
          "bad mask");
}

void check_indexed(IndexedAccess access) {
  const Type& type = access.value()->type;
  const bool compares =
      access.op->is(OpKind::Atomic) && access.op->attributes.text("combine") == "cas";
  require(access.op->operands.size() ==
              access.mask_position() + (compares ? 2 : 1) + access.tensor().rank(),
          "wrong number of operands");
  require(!compares ||
              (spreads_over(access.expected(), type) && access.expected()->dtype() == type.dtype),
          "bad expected value");
  require(type.dtype == access.tensor().dtype(), "wrong dtype");
  require(spreads_over(access.mask(), type) && access.mask()->dtype() == DType::Bool, "bad mask");
  for (int dim = 0; dim < access.tensor().rank(); ++dim) {
    const Value* index = access.index(dim);
    require(spreads_over(index, type) && is_int(index->dtype()), "bad index");
  }
}

void check_pick(const Op& op) {
  const Type& source = op.operand(0)->type;
  require(source.dtype == op.result()->dtype() && std::ssize(op.operands) == 1 + source.rank(),
          "wrong dtype or number of indices");
  for (size_t i = 1; i < op.operands.size(); ++i) {
    require(spreads_over(op.operand(i), op.result()->type) && is_int(op.operand(i)->dtype()),
            "bad index");
  }
}

void check_one_shape(const Op& op) {
  Values values = op.result_values();
  values.insert(values.end(), op.operands.begin(), op.operands.end());
  const auto tile = std::ranges::find_if(values, [](const Value* v) { return v->type.is_tile(); });
  for (const Value* value : values) {
    require(tile == values.end() || spreads_over(value, (*tile)->type), "shapes or layouts differ");
  }
}

}  // namespace

void check_yields(const Op& op) {
  for (const auto& block : op.blocks) {
    require(!block->ops.empty() && block->last()->is(OpKind::Yield), "a block has no yield");
    const auto same = [](const Value* a, const Value* b) { return a->type == b->type; };
    require(std::ranges::equal(block->last()->operands, op.result_values(), same),
            "what is yielded differs from the results");
  }
}

void check_dot(const Op& op) {
  Shape a = op.operand(0)->type.shape;
  Shape b = op.operand(1)->type.shape;
  const Type& acc = op.operand(2)->type;
  require(a.size() >= 2 && a.size() == b.size() && a.size() == acc.shape.size(), "wrong ranks");
  const size_t row = a.size() - 2;
  require(a.back() == b[row], "inner dimensions differ");
  a.back() = acc.shape.back();
  b[row] = acc.shape[row];
  require(a == acc.shape && b == acc.shape, "outer dimensions differ");
  require(op.operand(0)->dtype() == op.operand(1)->dtype(), "operand dtypes differ");
  require(op.result()->type.with(acc.kind) == acc, "the result differs from the accumulator");
}

void check_access(Op& op) {
  require(op.operand(0)->defined_by(OpKind::Tensor) != nullptr, "it needs a tensor");
  is_box_access(&op) ? check_box({&op}) : check_indexed({&op});
}

void check_tile_op(Op& op) {
  if (op.is(OpKind::Composite)) function_of(op);
  if (is_elementwise(op.kind)) return check_elementwise(op);
  if (is_access(&op)) return check_access(op);
  switch (op.kind) {
    case OpKind::For: return check_for({&op});
    case OpKind::If:
      require(op.operand(0)->type == Type::scalar(DType::Bool), "the test is not a bool");
      return check_yields(op);
    case OpKind::Grid:
      return require(op.body().arguments.size() == op.operands.size() &&
                         std::ranges::all_of(op.operands, is_index),
                     "it needs one index for each count");
    case OpKind::Yield: return require(op.parent->last() == &op, "it is not last");
    case OpKind::Constant:
      return require(std::holds_alternative<double>(op.attributes.get("value")) ==
                         is_float(op.result()->dtype()),
                     "the value does not suit the dtype");
    case OpKind::Iota: return require(op.result()->type.rank() == 1, "it needs rank 1");
    case OpKind::Tensor:
      return require(op.operands.size() % 2 == 1 && op.operand(0)->defined_by(OpKind::Param) &&
                         op.operand(0)->type == Type::pointer(op.result()->dtype()),
                     "it needs a pointer param, sizes and strides");
    case OpKind::Mask:
      checked_dim(op);
      return require(op.result()->type == op.operand(0)->type && is_index(op.operand(1)),
                     "bad type or count");
    case OpKind::Pick: return check_pick(op);
    case OpKind::Assert:
    case OpKind::Print:
    case OpKind::Asm: return check_one_shape(op);
    case OpKind::Arrange: return check_arrange(op);
    case OpKind::Reduce: return check_reduce(op);
    case OpKind::Least: return check_least(op);
    case OpKind::Dot: return check_dot(op);
    case OpKind::AssociativeScan:
    case OpKind::Fold:
    case OpKind::Sort: return check_along_axis(op);
    default: return;
  }
}

}  // namespace tile::rules
