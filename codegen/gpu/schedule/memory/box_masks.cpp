#include "codegen/gpu/schedule/memory/box_masks.h"

#include <algorithm>

#include "codegen/analysis/lane_values.h"

namespace tile {
namespace {

// Takes a mask apart into counts and a scalar.
class MaskReader {
 public:
  MaskReader(Builder& builder, const Type& type, Values counts)
      : builder_(builder), type_(type), counts_(std::move(counts)), rest_(builder.boolean(true)) {}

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
    if (op->attributes.flag("bounds") && read_bounds(op, dims)) return true;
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

  // For 0 <= ramp < size. The first lane is live if any is, so a launch fails if that is outside.
  bool read_bounds(const Op* both, const Ints& dims) {
    const Op* low = both->operand(0)->defined_by(OpKind::Le);
    const Op* high = both->operand(1)->defined_by(OpKind::Lt);
    if (!low || !high || constant_int(low->operand(0)) != 0 ||
        low->operand(1) != high->operand(0) || !high->operand(1)->type.is_scalar())
      return false;
    const auto ramp = as_ramp(builder_, high->operand(0));
    if (!ramp || dims[ramp->dim] < 0) return false;
    Value* size = high->operand(1);
    Value* first = builder_.select(builder_.apply(OpKind::Lt, ramp->first, 0), size,
                                   builder_.min(ramp->first, size));
    limit(dims[ramp->dim], builder_.sub(size, first));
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

}  // namespace

std::optional<Ramp> as_ramp(Builder& builder, Value* tile) {
  Integers integers;
  LaneValues values(integers);
  const std::optional<LaneAffine>& lanes = values.of(tile);
  // A start from memory. In 64 bits, the lanes after it do not wrap.
  if (const Op* sum = tile->defined_by(OpKind::Add); !lanes && sum && tile->dtype() == DType::I64) {
    const size_t start = sum->operand(0)->type.is_scalar() ? 0 : 1;
    auto ramp = sum->operand(start)->type.is_scalar() ? as_ramp(builder, sum->operand(1 - start))
                                                      : std::nullopt;
    if (ramp) ramp->first = builder.add(sum->operand(start), ramp->first);
    return ramp;
  }
  if (!lanes || std::ranges::count(lanes->steps, 1) != 1 ||
      std::ranges::count(lanes->steps, 0) != tile->type.rank() - 1) {
    return std::nullopt;
  }
  return Ramp{lanes->base.build(builder, tile->dtype()),
              std::ranges::find(lanes->steps, 1) - lanes->steps.begin()};
}

bool append_counts(Builder& builder, Values& operands, const Type& type, Values counts,
                   Value* mask) {
  return MaskReader(builder, type, std::move(counts)).append_to(operands, mask);
}

}  // namespace tile
