// Only a box with no mask gets wide accesses and TMA copies. So a mask that cuts dimensions short,
// such as `rows.index < end`, becomes the box's counts. And an atomic add whose addresses form a
// box, and whose old contents nobody reads, becomes a `store` that {adds}.
#include <algorithm>

#include "codegen/analysis/effects.h"
#include "codegen/analysis/lane_values.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A tile of integers that count up from `first` along one dimension.
struct Ramp {
  Value* first;
  int64_t dim;
};

std::optional<Ramp> as_ramp(Builder& builder, Value* tile) {
  Integers integers;
  LaneValues values(integers);
  const std::optional<LaneAffine>& lanes = values.of(tile);
  if (!lanes || std::ranges::count(lanes->steps, 1) != 1 ||
      std::ranges::count(lanes->steps, 0) != tile->type.rank() - 1) {
    return std::nullopt;
  }
  return Ramp{lanes->base.build(builder, tile->dtype()),
              std::ranges::find(lanes->steps, 1) - lanes->steps.begin()};
}

// Takes a mask apart into counts and a scalar.
class MaskReader {
 public:
  // A null count stands for all the lanes.
  MaskReader(Builder& builder, const Type& type, Values counts)
      : builder_(builder), type_(type), counts_(std::move(counts)), rest_(builder.boolean(true)) {}

  // Appends the counts, and the scalar if it is needed. False if the mask does more than they can.
  bool append_to(Values& operands, Value* mask) {
    const Ints all = ascending(type_.rank());
    if (!read(mask, all)) return false;
    for (const int64_t dim : all) {
      limit(dim, builder_.integer(type_.size(dim)));
      operands.push_back(counts_[dim]);
    }
    if (constant_int(rest_) != 1) operands.push_back(rest_);
    return true;
  }

 private:
  // Dimension i of the mask is dimension dims[i] of the box.
  bool read(Value* mask, const Ints& dims) {
    if (mask->type.is_scalar()) {
      rest_ = builder_.both(rest_, mask);
      return true;
    }
    const Op* op = mask->op;
    if (!op) return false;
    if (op->is(OpKind::And)) return read(op->operand(0), dims) && read(op->operand(1), dims);
    if (op->is(OpKind::Arrange)) {
      Ints before(op->operand(0)->type.rank(), -1);
      for (size_t i = 0; i < dims.size(); ++i) {
        if (const int64_t from = op->attributes.ints("dims")[i]; from >= 0) before[from] = dims[i];
      }
      return read(op->operand(0), before);
    }
    if (!op->is(OpKind::Lt) || !op->operand(1)->type.is_scalar()) return false;
    const auto ramp = as_ramp(builder_, op->operand(0));
    if (!ramp || dims[ramp->dim] < 0) return false;
    const int64_t dim = dims[ramp->dim];
    Value* end = op->operand(1);
    // The end may be anything, and lanes are subtracted from it.
    if (!provably_at_most(Affine::of(ramp->first), Affine::of(end)))
      end = builder_.max(end, ramp->first);
    if (constant_int(ramp->first) != 0)
      end = builder_.min(end, builder_.add(ramp->first, type_.size(dim)));
    limit(dim, builder_.sub(end, ramp->first));
    return true;
  }

  void limit(int64_t dim, Value* most) {
    Value*& count = counts_[dim];
    if (!count) {
      count = most;
    } else if (!provably_at_most(Affine::of(count), Affine::of(most))) {
      const DType wider = count->dtype() == DType::I64 ? DType::I64 : most->dtype();
      count = builder_.min(builder_.cast(count, wider), builder_.cast(most, wider));
    }
  }

  Builder& builder_;
  const Type& type_;
  Values counts_;
  Value* rest_;
};

void count_instead_of_mask(BoxAccess box) {
  Builder builder = Builder::before(box.op);
  Values operands = box.op->operands;
  const Values counts(operands.end() - 1 - box.rank(), operands.end() - 1);
  operands.resize(box.first_count());
  if (MaskReader(builder, box.value()->type, counts).append_to(operands, box.mask()))
    box.op->operands = operands;
}

void store_instead_of_atomic(IndexedAccess access) {
  Builder builder = Builder::before(access.op);
  const Type& type = access.value()->type;
  Values operands{access.op->operand(0), access.value()};
  Ints dims(type.rank(), -1);
  for (int dim = 0; dim < access.tensor().rank(); ++dim) {
    Value*& origin = operands.emplace_back(access.index(dim));
    if (origin->type.is_scalar()) continue;
    const auto ramp = as_ramp(builder, origin);
    if (!ramp || dims[ramp->dim] >= 0) return;
    dims[ramp->dim] = dim;
    origin = ramp->first;
  }
  if (contains(dims, -1) ||
      !MaskReader(builder, type, Values(type.rank())).append_to(operands, access.mask())) {
    return;
  }
  builder.create(OpKind::Store, operands, {}, {{"dims", dims}, {"adds", int64_t{1}}});
  access.op->erase();
}

}  // namespace

void find_boxes(Function& function, const Target& target) {
  walk(*function.body, [](Op* op) {
    if (is_box_access(op) && BoxAccess{op}.is_masked_by_lane()) count_instead_of_mask({op});
  });
  const Uses uses(*function.body);
  for (Op* op : find_all(*function.body, OpKind::Atomic)) {
    const Type& type = op->result()->type;
    if (target.has_tma && op->attributes.text("combine") == "add" && !is_ordered_atomic(op) &&
        type.is_tile() && type.dtype == DType::F32 && uses.of(op->result()).empty()) {
      store_instead_of_atomic({op});
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
