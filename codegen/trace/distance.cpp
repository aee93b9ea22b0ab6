// Expands both ends of a slice into polynomials, so that `i * n : (i + 1) * n` has the length `n`.
#include <algorithm>
#include <map>

#include "codegen/trace/ops.h"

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
  const Polynomial& expand(Value* value, int depth = 0) {
    // Both ends must see a shared value in the same way, however deep it lies in each.
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    return known_.emplace(value, compute(value, depth)).first->second;
  }

 private:
  Polynomial compute(Value* value, int depth) {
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
    }
    return {{{value}, 1}};
  }

  std::map<Value*, Polynomial> known_;
};

}  // namespace

std::optional<Distance> distance(const Tracer& tracer, Operand begin, Operand end) {
  for (const Operand& bound : {begin, end}) {
    if (bound.rank() != 0 || !is_int(bound.dtype())) {
      throw UserError("InvalidIndexingType", "The ends of a range must be integer scalars.");
    }
  }
  Expander expander;
  const Polynomial start = expander.expand(begin.value);
  const Polynomial length = sum(expander.expand(end.value), start, true);
  Distance result;
  for (const auto& [values, factor] : length) {
    if (values.size() > 1) return std::nullopt;
    if (values.empty()) {
      result.constant = static_cast<int64_t>(factor);
    } else if (values[0]->defined_by(OpKind::Param)) {
      result.terms.emplace_back(Operand{values[0], true}, static_cast<int64_t>(factor));
    } else {
      result.dim = tracer.axis_measured_by(values[0]);
      if (!result.dim || factor != 1 || length.size() != 1) return std::nullopt;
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
