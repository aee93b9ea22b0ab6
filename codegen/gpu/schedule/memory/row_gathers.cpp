// A gather spells out an index for every element, though most follow from a few:
//
//   gather x, live[:, None], ids[:, None], (k + iota)[None, :]
//
// is the box `x[0, k:]` with a vector of offsets, select(live, ids * stride, kDeadRow).
#include "codegen/gpu/schedule/memory/row_gathers.h"

#include <numeric>
#include <unordered_map>

#include "codegen/analysis/integers.h"
#include "codegen/analysis/lane_values.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/gathered_rows.h"
#include "codegen/gpu/schedule/memory/box_masks.h"

namespace tile {
namespace {

constexpr int64_t kCopyBytes = 16;

// Divides both every lane and `limit`, which is a power of two and so survives a wrap.
int64_t divisor_of_lanes(Value* value, int64_t limit) {
  if (value->type.is_scalar() || is_constant(value)) return std::gcd(known_divisor(value), limit);
  const auto of = [&](size_t i) { return divisor_of_lanes(value->op->operand(i), limit); };
  switch (value->op ? value->op->kind : OpKind::Param) {
    case OpKind::Mul: return std::gcd(of(0) * of(1), limit);
    case OpKind::Add:
    case OpKind::Sub: return std::gcd(of(0), of(1));
    case OpKind::Select: return std::gcd(of(1), of(2));
    case OpKind::Cast: return is_int(value->op->operand(0)->dtype()) ? of(0) : 1;
    default: return 1;
  }
}

// Takes an access apart, on the assumption that its rows run along one dimension of the tile.
class RowReader {
 public:
  RowReader(Op* access, int64_t inner)
      : access_(access),
        tensor_(access->operand(0)),
        type_(access->result()->type),
        inner_(inner),
        outer_(1 - inner),
        builder_(Builder::before(access)),
        offsets_(builder_.constant({}, Type::tile(tensor_.offset_dtype(), {type_.shape[outer_]}))),
        live_(builder_.boolean(true)),
        other_mask_(live_) {}

  std::optional<RowGather> of_gather() {
    const IndexedAccess gather{access_};
    for (int64_t dim = 0; dim < tensor_.rank(); ++dim) {
      Value* index = for_each_row(gather.index(dim));
      if (!index) {
        if (along_ >= 0 || !tensor_.is_contiguous(dim)) return std::nullopt;
        along_ = dim;
        index = first_of_each_row(gather.index(dim));
      }
      if (!index) return std::nullopt;
      add_index(dim, index);
    }
    return finish(gather.mask(), nullptr);
  }

  std::optional<RowGather> of_load() {
    const BoxAccess box{access_};
    if (contiguous_dim(box) != inner_) return std::nullopt;
    along_ = box.dims()[inner_];
    for (int64_t dim = 0; dim < tensor_.rank(); ++dim) {
      Value* origin = box.origin(dim);
      add_index(dim,
                dim == box.dims()[outer_] ? builder_.add(iota(origin->dtype()), origin) : origin);
    }
    live_ = builder_.less(iota(box.count(outer_)->dtype()), box.count(outer_));
    return finish(box.mask(), box.count(inner_));
  }

 private:
  Value* iota(DType dtype) {
    return builder_.value(OpKind::Iota, {}, Type::tile(dtype, {type_.shape[outer_]}));
  }

  // If a tile is the same all along each row, a scalar or a vector with those values; else null.
  Value* for_each_row(Value* tile) {
    if (tile->type.is_scalar()) return tile;
    if (const auto found = rows_.find(tile); found != rows_.end()) return found->second;
    return rows_[tile] = tile->op ? for_each_row(*tile->op) : nullptr;
  }

  Value* for_each_row(const Op& op) {
    const DType dtype = op.result()->dtype();
    if (op.is(OpKind::Constant)) return builder_.constant(value_of(&op), Type::scalar(dtype));
    if (op.is(OpKind::Arrange)) {
      const bool spreads = op.attributes.ints("dims")[inner_] < 0;
      return spreads && op.operand(0)->type.rank() < 2 ? op.operand(0) : nullptr;
    }
    if (!is_elementwise(op.kind)) return nullptr;
    Type type = Type::scalar(dtype);
    const Values operands = mapped(op.operands, [&](Value* tile) { return for_each_row(tile); });
    for (const Value* operand : operands) {
      if (!operand) return nullptr;
      if (operand->type.is_tile()) type.shape = operand->type.shape;
    }
    return builder_.value(op.kind, operands, type, op.attributes);
  }

  // The same for the first element, if an index counts up along each row.
  Value* first_of_each_row(Value* index) {
    Integers integers;
    if (const auto lanes = LaneValues(integers).of(index); lanes && lanes->steps.at(inner_) == 1) {
      Value* first = lanes->base.build(builder_, index->dtype());
      const int64_t step = lanes->steps[outer_];
      return step == 0 ? first : builder_.add(builder_.mul(iota(index->dtype()), step), first);
    }
    if (!is_index_dtype(index->dtype())) return nullptr;
    if (const Op* cast = index->defined_by(OpKind::Cast)) {
      Value* first = first_of_each_row(cast->operand(0));
      return first ? builder_.cast(first, index->dtype()) : nullptr;
    }
    const Op* sum = index->defined_by(OpKind::Add);
    if (!sum) return nullptr;
    for (const size_t i : {0, 1}) {
      Value* shift = for_each_row(sum->operand(i));
      if (!shift || for_each_row(sum->operand(1 - i))) continue;
      if (Value* first = first_of_each_row(sum->operand(1 - i))) return builder_.add(first, shift);
    }
    return nullptr;
  }

  void add_index(int64_t dim, Value* index) {
    const DType dtype = tensor_.offset_dtype();
    if (index->type.is_scalar() && is_index_dtype(index->dtype())) return origins_.push_back(index);
    origins_.push_back(builder_.integer(0));
    if (dim == along_) divisor_ = divisor_of_lanes(index, kCopyBytes);
    if (constant_int(tensor_.size(dim)) == 1) return;
    offsets_ = builder_.add(offsets_, builder_.mul(builder_.cast(index, dtype),
                                                   builder_.cast(tensor_.stride(dim), dtype)));
  }

  void add_mask(Value* mask) {
    if (Value* rows = for_each_row(mask)) {
      live_ = builder_.both(live_, rows);
    } else if (const Op* both = mask->defined_by(OpKind::And)) {
      for (Value* operand : both->operands) add_mask(operand);
    } else {
      other_mask_ = builder_.both(other_mask_, mask);
    }
  }

  std::optional<RowGather> finish(Value* mask, Value* count) {
    add_mask(mask);
    Values operands{access_->operand(0)};
    operands.insert(operands.end(), origins_.begin(), origins_.end());
    Values counts(2);
    counts[inner_] = count;
    if (along_ < 0 || !append_counts(builder_, operands, type_, counts, other_mask_))
      return std::nullopt;
    Ints dims(2, -1);
    dims[inner_] = along_;
    const BoxAccess box{builder_.create(OpKind::Load, operands, {type_}, {{"dims", dims}})};
    if (box.mask() || constant_int(box.count(outer_)) != type_.size(outer_)) return std::nullopt;
    const int64_t run = std::gcd(whole_run(box, kCopyBytes), divisor_);
    Value* dead = builder_.integer(kDeadRow, offsets_->dtype());
    return RowGather{box.op, builder_.select(live_, offsets_, dead), run};
  }

  Op* access_;
  TensorOp tensor_;
  Type type_;
  int64_t inner_;
  int64_t outer_;
  Builder builder_;
  std::unordered_map<const Value*, Value*> rows_;
  int64_t along_ = -1;   // The tensor's dimension along which the rows run.
  int64_t divisor_ = 0;  // Of what the offsets add along that.
  Values origins_;
  Value* offsets_;
  Value* live_;
  Value* other_mask_;
};

}  // namespace

std::optional<RowGather> as_row_gather(Op* access) {
  if (access->result()->type.rank() != 2) return std::nullopt;
  for (const int64_t inner : {1, 0}) {
    RowReader reader(access, inner);
    const auto rows = access->is(OpKind::Gather) ? reader.of_gather() : reader.of_load();
    if (rows && rows->offsets->type.is_tile()) return rows;
  }
  return std::nullopt;
}

}  // namespace tile
