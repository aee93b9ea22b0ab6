#include "codegen/analysis/lane_values.h"

#include <algorithm>
#include <numeric>

namespace tile {
namespace {

// Larger steps and factors belong to hashes, which wrap.
constexpr int64_t kMaxStep = int64_t{1} << 16;

bool is_small(int64_t step) { return step >= -kMaxStep && step <= kMaxStep; }

}  // namespace

LaneAffine LaneAffine::operator+(const LaneAffine& other) const {
  LaneAffine sum{base + other.base, steps};
  sum.steps.resize(std::max(steps.size(), other.steps.size()));
  for (size_t i = 0; i < other.steps.size(); ++i) sum.steps[i] += other.steps[i];
  return sum;
}

LaneAffine LaneAffine::operator*(int64_t factor) const {
  LaneAffine product{base * factor, steps};
  for (int64_t& step : product.steps) step *= factor;
  return product;
}

Affine LaneAffine::least(const Shape& shape) const {
  Affine value = base;
  for (size_t i = 0; i < steps.size(); ++i) {
    value.constant += std::min<int64_t>(steps[i], 0) * (shape[i].size - 1);
  }
  return value;
}

Affine LaneAffine::greatest(const Shape& shape) const { return (*this * -1).least(shape) * -1; }

std::optional<int64_t> LaneAffine::only_dim(int64_t step) const {
  if (!contains(steps, step) || std::ranges::count(steps, 0) + 1 != std::ssize(steps)) return {};
  return std::ranges::find(steps, step) - steps.begin();
}

std::optional<ConstantDivision> as_constant_division(const Op& op) {
  if (!is_elementwise(op.kind) || !is_int(op.result()->dtype())) return std::nullopt;
  const int64_t number = constant_int(op.operands.back()).value_or(0);
  if (number <= 0 || number >= INT32_MAX) return std::nullopt;
  if (op.is(OpKind::FloorDiv, OpKind::Mod) || op.attributes.flag("natural"))
    return ConstantDivision{number, op.is(OpKind::FloorDiv, OpKind::Div)};
  if (op.is(OpKind::Shr) && number < 31) return ConstantDivision{int64_t{1} << number, true};
  if (op.is(OpKind::And) && (number & (number + 1)) == 0)
    return ConstantDivision{number + 1, false};
  return std::nullopt;
}

const std::optional<LaneAffine>& LaneValues::of(Value* value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  std::optional<LaneAffine> described;
  if (is_index_dtype(value->dtype())) {
    described = value->type.is_scalar() ? LaneAffine{integers_.of(value), {}} : describe(value);
  }
  return known_.emplace(value, std::move(described)).first->second;
}

std::optional<LaneAffine> LaneValues::describe(Value* tile) {
  const Op* op = tile->op;
  if (!op || !tile->type.is_tile() || std::ranges::any_of(tile->type.shape, &Dim::is_axis)) {
    return std::nullopt;
  }
  std::optional<LaneAffine> result;
  if (op->is(OpKind::Constant)) {
    result = LaneAffine{op->attributes.integer("value"), {}};
  } else if (op->is(OpKind::Iota)) {
    result = LaneAffine{0, {1}};
  } else if (op->is(OpKind::Arrange, OpKind::Convert) || is_elementwise(op->kind)) {
    result = arithmetic(*op);
  }
  if (!result || !is_plausible_index(result->base, tile->dtype()) ||
      !std::ranges::all_of(result->steps, is_small)) {
    return std::nullopt;
  }
  result->steps.resize(tile->type.rank());
  // A product of i32 tiles is the user's, and wraps as it does in PyTorch.
  if (op->is(OpKind::Mul) && tile->dtype() == DType::I32) {
    const Shape& shape = tile->type.shape;
    const bool fits = integers_.at_most(INT32_MIN, result->least(shape)) &&
                      integers_.at_most(result->greatest(shape), INT32_MAX);
    if (!fits) return std::nullopt;
  }
  return result;
}

std::optional<LaneAffine> LaneValues::arithmetic(const Op& op) {
  for (Value* operand : op.operands) {
    if (!of(operand) || (operand->type.is_scalar() && !integers_.is_index(operand))) {
      return std::nullopt;
    }
  }
  LaneAffine a = of(op.operands.front()).value_or(LaneAffine{});
  const LaneAffine b = of(op.operands.back()).value_or(LaneAffine{});
  const auto scaled = [](const LaneAffine& value, const Value* by) -> std::optional<LaneAffine> {
    const auto factor = constant_int(by);
    if (!factor || !is_small(*factor) || !Integers::can_scale(value.base, *factor)) return {};
    return value * *factor;
  };
  switch (op.kind) {
    case OpKind::Add: return a + b;
    case OpKind::Sub: return a + b * -1;
    case OpKind::Neg: return a * -1;
    case OpKind::Mul:
      return constant_int(op.operand(0)) ? scaled(b, op.operand(0)) : scaled(a, op.operand(1));
    case OpKind::Cast: return op.result()->dtype() == DType::I64 ? std::optional(a) : std::nullopt;
    case OpKind::Convert: return a;
    case OpKind::Arrange: {
      LaneAffine moved{a.base, {}};
      for (const int64_t dim : op.attributes.ints("dims")) {
        moved.steps.push_back(dim < 0 ? 0 : a.steps[dim]);
      }
      return moved;
    }
    default: return std::nullopt;
  }
}

std::optional<LaneAffine> LaneValues::margin(const Op& comparison) {
  if (!comparison.is(OpKind::Lt, OpKind::Le)) return std::nullopt;
  const auto& a = of(comparison.operand(0));
  const auto& b = of(comparison.operand(1));
  if (!a || !b) return std::nullopt;
  return *b + *a * -1 + LaneAffine{comparison.is(OpKind::Lt) ? -1 : 0, {}};
}

std::optional<bool> LaneValues::decide(const Op& comparison) {
  const auto room = margin(comparison);
  if (!room) return std::nullopt;
  const Shape& shape = comparison.result()->type.shape;
  if (integers_.at_most(0, room->least(shape))) return true;
  if (integers_.below(room->greatest(shape), 0)) return false;
  return std::nullopt;
}

int64_t LaneValues::quotient_run(Value* tile, int64_t divisor, int64_t dim) {
  const auto& lanes = of(tile);
  if (!lanes || !tile->type.is_tile()) return 1;
  const int64_t step = lanes->steps[dim];
  if (step == 0) return tile->type.size(dim);
  // Each row begins at a multiple of `grain`, or less than a step beyond one.
  const int64_t beyond = lanes->base.constant - floor_div(lanes->base.constant, step) * step;
  int64_t grain = std::gcd(divisor, integers_.divisor(lanes->base - beyond));
  for (int64_t other = 0; other < tile->type.rank(); ++other) {
    if (other != dim && tile->type.size(other) > 1) grain = std::gcd(grain, lanes->steps[other]);
  }
  return step > 0 && grain % step == 0 ? grain / step : 1;
}

bool LaneValues::is_at_least(Value* value, int64_t least) {
  const auto& lanes = of(value);
  return lanes && integers_.at_most(least, lanes->least(value->type.shape));
}

}  // namespace tile
