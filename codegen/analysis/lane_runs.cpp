#include "codegen/analysis/lane_runs.h"

#include <numeric>

namespace tile {
namespace {

// Arithmetic may wrap, which keeps only the divisors that are powers of two. None needs more bits.
constexpr int64_t kGreatestDivisor = 128;

}  // namespace

int64_t LaneRuns::uniform(Value* tile, int64_t dim) {
  // A tile in shared memory has lanes too.
  if (dim < 0 || tile->type.shape.empty()) return 0;
  if (const auto found = uniform_.find({tile, dim}); found != uniform_.end()) return found->second;
  return uniform_[{tile, dim}] = tile->op ? uniform_result(*tile->op, dim) : 1;
}

int64_t LaneRuns::uniform_result(const Op& op, int64_t dim) {
  if (op.is(OpKind::Arrange)) return uniform(op.operand(0), op.attributes.ints("dims")[dim]);
  if (!is_elementwise(op.kind) && !op.is(OpKind::Constant, OpKind::Convert)) return 1;
  // Such as iota < count.
  if (auto margin = lanes_.margin(op); margin && std::abs(margin->steps.at(dim)) == 1) {
    if (margin->steps[dim] < 0) margin->base = margin->base + 1;
    return divisor_beside(*margin, dim);
  }
  if (const auto division = as_constant_division(op);
      division && division->is_quotient && uniform(op.operand(0), dim) == 1) {
    if (lanes_.of(op.operand(0))) return lanes_.quotient_run(op.operand(0), division->by, dim);
    return std::gcd(counting(op.operand(0), dim).value_or(1), division->by);
  }
  int64_t run = 0;
  for (Value* operand : op.operands) run = std::gcd(run, uniform(operand, dim));
  return run;
}

std::optional<int64_t> LaneRuns::counting(Value* tile, int64_t dim) {
  if (dim < 0 || !tile->type.is_tile() || !tile->op || !is_int(tile->dtype())) return std::nullopt;
  if (const auto& index = lanes_.of(tile))
    return index->steps[dim] == 1 ? std::optional(divisor_beside(*index, dim)) : std::nullopt;
  if (const auto found = counting_.find({tile, dim}); found != counting_.end())
    return found->second;
  return counting_[{tile, dim}] = counting_result(*tile->op, dim);
}

std::optional<int64_t> LaneRuns::counting_result(const Op& op, int64_t dim) {
  const auto within = [&](Value* tile, int64_t most) -> std::optional<int64_t> {
    const std::optional<int64_t> run = counting(tile, dim);
    return run ? std::optional(std::gcd(*run, std::gcd(most, kGreatestDivisor))) : std::nullopt;
  };
  const auto shifted = [&](Value* tile, Value* by) {
    const int64_t alike = uniform(by, dim);
    return alike == 1 ? std::nullopt : within(tile, std::gcd(alike, divisor(by)));
  };
  if (const auto division = as_constant_division(op); division && !division->is_quotient)
    return within(op.operand(0), division->by);
  switch (op.kind) {
    case OpKind::Iota: return kGreatestDivisor;
    case OpKind::Arrange: return counting(op.operand(0), op.attributes.ints("dims")[dim]);
    case OpKind::Cast:
    case OpKind::Convert: return within(op.operand(0), 0);
    case OpKind::Sub: return shifted(op.operand(0), op.operand(1));
    case OpKind::Add: {
      const std::optional<int64_t> run = shifted(op.operand(0), op.operand(1));
      return run ? run : shifted(op.operand(1), op.operand(0));
    }
    case OpKind::Select: {
      const std::optional<int64_t> other = counting(op.operand(2), dim);
      if (!other) return std::nullopt;
      return within(op.operand(1), std::gcd(*other, uniform(op.operand(0), dim)));
    }
    default: return std::nullopt;
  }
}

int64_t LaneRuns::divisor(Value* value) {
  if (!is_int(value->dtype())) return 1;
  if (value->type.is_scalar())
    return std::gcd(integers_.divisor(integers_.of(value)), kGreatestDivisor);
  if (const auto found = divisors_.find(value); found != divisors_.end()) return found->second;
  return divisors_[value] =
             value->op ? std::gcd(divisor_of_result(*value->op), kGreatestDivisor) : 1;
}

int64_t LaneRuns::divisor_of_result(const Op& op) {
  const auto of = [&](size_t i) { return divisor(op.operand(i)); };
  switch (op.kind) {
    case OpKind::Constant: return value_of(&op).as_int() % kGreatestDivisor;
    case OpKind::Arrange:
    case OpKind::Convert:
    case OpKind::Cast:
    case OpKind::Neg: return of(0);
    case OpKind::Add:
    case OpKind::Sub:
    case OpKind::Min:
    case OpKind::Max: return std::gcd(of(0), of(1));
    case OpKind::Select: return std::gcd(of(1), of(2));
    case OpKind::Mul: return of(0) * of(1);
    case OpKind::Shl:
      return of(0) << std::clamp<int64_t>(constant_int(op.operand(1)).value_or(0), 0, 8);
    default: return 1;
  }
}

// A number that divides the first lane of every row along `dim`.
int64_t LaneRuns::divisor_beside(const LaneAffine& lanes, int64_t dim) {
  int64_t found = integers_.divisor(lanes.base);
  for (int64_t i = 0; i < std::ssize(lanes.steps); ++i) {
    if (i != dim) found = std::gcd(found, lanes.steps[i]);
  }
  return found;
}

std::optional<IndexedRun> indexed_run(IndexedAccess access, int64_t bytes) {
  const TensorOp tensor = access.tensor();
  LaneRuns runs;
  for (const int64_t along : descending(tensor.rank())) {
    for (const int64_t dim : descending(access.index(along)->type.rank())) {
      const std::optional<int64_t> run =
          tensor.is_contiguous(along) ? runs.counting(access.index(along), dim) : std::nullopt;
      if (!run) continue;
      int64_t length =
          std::max<int64_t>(std::min(bytes, tensor.alignment()) / bytes_of(tensor.dtype()), 1);
      length = std::gcd(length, std::gcd(*run, runs.uniform(access.mask(), dim)));
      for (int other = 0; other < tensor.rank(); ++other) {
        if (other == along) continue;
        length = std::gcd(length, runs.uniform(access.index(other), dim));
        length = std::gcd(length, known_divisor(tensor.stride(other)));
      }
      return IndexedRun{dim, length};
    }
  }
  return std::nullopt;
}

}  // namespace tile
