// Expands both ends of a slice into polynomials, so that `i * n : (i + 1) * n` has the length `n`.
#include <algorithm>
#include <map>
#include <utility>

#include "codegen/trace/device/ops.h"

namespace tile::trace {
namespace {

// From a sorted product of values to its coefficient, which wraps as the program's integers do.
using Polynomial = std::map<Values, uint64_t>;

// Beyond this depth a value counts as unknown, which bounds the number of terms.
constexpr int kMaxDepth = 8;

Polynomial sum(Polynomial a, const Polynomial& b, bool subtract) {
  for (const auto& [product, factor] : b) a[product] += subtract ? -factor : factor;
  std::erase_if(a, [](const auto& term) { return term.second == 0; });
  return a;
}

Polynomial product(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, left_factor] : a) {
    for (const auto& [right, right_factor] : b) {
      Values both;
      std::ranges::merge(left, right, std::back_inserter(both));
      result[both] += left_factor * right_factor;
    }
  }
  return result;
}

class Expander {
 public:
  // The block sizes of the tracer's axes stay unknowns, even where they are constants.
  explicit Expander(const Tracer* tracer = nullptr) : tracer_(tracer) {}

  // `end - begin`.
  Polynomial difference(Value* begin, Value* end) {
    const Polynomial start = expand(begin);
    return sum(expand(end), start, true);
  }

 private:
  const Polynomial& expand(Value* value, int depth = 0) {
    // Both ends must see a shared value in the same way, however deep it lies in each.
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    return known_.emplace(value, compute(value, depth)).first->second;
  }

  Polynomial compute(Value* value, int depth) {
    if (tracer_ && tracer_->axis_measured_by(value)) return {{{value}, 1}};
    if (const auto number = constant_int(value)) return {{{}, static_cast<uint64_t>(*number)}};
    const Op* op = value->op;
    const auto is_long = [](const Value* x) {
      return is_int(x->dtype()) && bytes_of(x->dtype()) >= 4;
    };
    if (op && depth < kMaxDepth && std::ranges::all_of(op->operands, is_long)) {
      const auto operand = [&](size_t i) { return expand(op->operand(i), depth + 1); };
      switch (op->kind) {
        case OpKind::Cast: return operand(0);
        case OpKind::Add:
        case OpKind::Sub: return sum(operand(0), operand(1), op->is(OpKind::Sub));
        case OpKind::Mul: return product(operand(0), operand(1));
        default: break;
      }
      if (is_elementwise(op->kind)) {  // Both ends may spell out the same `i // 2`.
        auto operands = mapped(op->operands, [&](Value* x) { return expand(x, depth + 1); });
        value = unknowns_.try_emplace({op->kind, std::move(operands)}, value).first->second;
      }
    }
    return {{{value}, 1}};
  }

  const Tracer* tracer_;
  std::map<Value*, Polynomial> known_;
  std::map<std::pair<OpKind, std::vector<Polynomial>>, Value*> unknowns_;
};

std::optional<Dim> axis_of(const Tracer& tracer, const Polynomial& length) {
  if (length.size() != 1) return std::nullopt;
  const auto& [values, factor] = *length.begin();
  return values.size() == 1 && factor == 1 ? tracer.axis_measured_by(values[0]) : std::nullopt;
}

std::optional<Extent> extent_of(const Tracer& tracer, const Value* value) {
  if (const auto number = constant_int(value)) {
    return std::in_range<int32_t>(*number) ? std::optional(Extent{{}, *number}) : std::nullopt;
  }
  const Op* op = value->op;
  if (!op) return std::nullopt;
  if (op->is(OpKind::BlockSize)) {
    return tracer.extent(Dim::of_axis(static_cast<int>(op->attributes.integer("axis"))));
  }
  if (op->is(OpKind::Cast)) return extent_of(tracer, op->operand(0));
  if (!op->is(OpKind::Mul, OpKind::FloorDiv)) return std::nullopt;
  const auto a = extent_of(tracer, op->operand(0));
  const auto b = extent_of(tracer, op->operand(1));
  if (!a || !b) return std::nullopt;
  return op->is(OpKind::Mul) ? *a * *b : quotient(*a, *b);
}

// If the terms are all multiples of one product of block sizes, as in `n - n // 2`.
std::optional<Extent> extent_of(const Tracer& tracer, const Polynomial& length) {
  std::optional<Extent> total;
  for (const auto& [values, factor] : length) {
    if (values.empty() || !std::in_range<int32_t>(static_cast<int64_t>(factor)))
      return std::nullopt;
    Extent term{{}, static_cast<int64_t>(factor)};
    for (const Value* value : values) {
      const auto extent = extent_of(tracer, value);
      if (!extent) return std::nullopt;
      term = term * *extent;
    }
    if (term.of.empty() || (total && total->of != term.of)) return std::nullopt;
    total = total ? Extent::ratio(term.of, total->times * term.over + term.times * total->over,
                                  total->over * term.over)
                  : term;
  }
  return total && total->times > 0 ? total : std::nullopt;
}

}  // namespace

std::optional<Distance> distance(Tracer& tracer, Operand begin, Operand end) {
  for (const Operand& bound : {begin, end}) {
    if (bound.rank() != 0 || !is_int(bound.dtype())) {
      throw UserError("InvalidIndexingType", "The ends of a range must be integer scalars.");
    }
  }
  const Polynomial length = Expander().difference(begin.value, end.value);
  Distance result;
  result.dim = axis_of(tracer, Expander(&tracer).difference(begin.value, end.value));
  if (!result.dim) result.dim = axis_of(tracer, length);
  if (const auto extent = extent_of(tracer, length); extent && !result.dim) {
    result.dim = tracer.derive_axis({*extent, {}, {}});
  }
  if (result.dim) return result;
  for (const auto& [values, factor] : length) {
    if (values.size() > 1) return std::nullopt;
    if (values.empty()) {
      result.constant = static_cast<int64_t>(factor);
    } else if (values[0]->defined_by(OpKind::Param)) {
      result.terms.emplace_back(Operand{values[0], true}, static_cast<int64_t>(factor));
    } else {
      return std::nullopt;
    }
  }
  // Not by address, so that tracing twice gives the same function.
  const std::vector<Op*> params = find_all(tracer.prologue().block(), OpKind::Param);
  std::ranges::sort(result.terms, {}, [&](const auto& term) {
    return std::ranges::find(params, term.first.value->op);
  });
  return result;
}

}  // namespace tile::trace
