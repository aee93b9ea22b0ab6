// Proves that a sum is not negative by replacing its terms with their bounds, the latest first,
// until a constant is left. With n a multiple of 64, and i < q = floordiv(n + 63, 64):
//
//   n - 64 i - 64   >=   n - 64 q   >=   0
#include <algorithm>
#include <numeric>

#include "codegen/analysis/integers.h"

namespace tile {
namespace {

enum class Side : uint8_t { Lower, Upper };

// Bounds on `scale` times a term. Each of them holds, unless they are cases: then one does.
struct Bounds {
  std::vector<Affine> candidates;
  bool are_cases = false;
  int64_t scale = 1;
};

bool is_extreme(const Value* value) {
  return value->defined_by(OpKind::Min) || value->defined_by(OpKind::Max);
}

class Prover {
 public:
  explicit Prover(Integers& integers) : integers_(integers) {}

  bool is_natural(Affine sum) {
    if (sum.is_constant()) return sum.constant >= 0;
    if (--steps_left_ < 0 || !Integers::can_scale(sum, 1)) return false;
    // A multiple of g that is above -g is not negative.
    const int64_t g = integers_.divisor(sum - sum.constant);
    if (g > 1) sum.constant = floor_div(sum.constant, g) * g + g - 1;

    Value* latest = latest_term(sum, [](Value*, int64_t) { return true; });
    if (eliminate(sum, latest)) return true;
    // min(a, b) <= min(a, c) may need the cases of the right side first.
    Value* cases = latest_term(sum, [](Value* term, int64_t factor) {
      return term->defined_by(factor > 0 ? OpKind::Min : OpKind::Max) != nullptr;
    });
    return is_extreme(latest) && cases && cases != latest && eliminate(sum, cases);
  }

 private:
  const Affine& of(Value* value) { return integers_.of(value); }

  Value* latest_term(const Affine& sum, bool (*wanted)(Value*, int64_t)) {
    Value* latest = nullptr;
    for (const auto& [term, factor] : sum.terms) {
      if (!wanted(term, factor)) continue;
      if (!latest || integers_.depth(term) > integers_.depth(latest)) latest = term;
    }
    return latest;
  }

  bool eliminate(const Affine& sum, Value* term) {
    const int64_t factor = sum.coefficient(term);
    const Bounds bounds = bounds_of(term, factor > 0 ? Side::Lower : Side::Upper);
    if (bounds.candidates.empty() || !Integers::can_scale(sum, bounds.scale)) return false;
    const Affine rest = (sum - of(term) * factor) * bounds.scale + (bounds.scale - 1);
    for (const Affine& bound : bounds.candidates) {
      const bool holds = Integers::can_scale(bound, factor) && is_natural(rest + bound * factor);
      if (holds != bounds.are_cases) return holds;
    }
    return bounds.are_cases;
  }

  Bounds bounds_of(Value* term, Side side) {
    if (!term->type.is_scalar() || !is_index_dtype(term->dtype())) return {};
    if (!term->op) return index_bounds(term, side);
    const Op& op = *term->op;
    const bool lower = side == Side::Lower;
    switch (op.kind) {
      case OpKind::Param: {
        const AttributeName fact = lower ? AttributeName("min") : AttributeName("max");
        return op.attributes.has(fact) ? Bounds{{op.attributes.integer(fact)}} : Bounds{};
      }
      case OpKind::BlockCount: return lower ? Bounds{{1}} : Bounds{};
      case OpKind::Min: return {{of(op.operand(0)), of(op.operand(1))}, lower};
      case OpKind::Max: return {{of(op.operand(0)), of(op.operand(1))}, !lower};
      case OpKind::Select: return {{of(op.operand(1)), of(op.operand(2))}, true};
      case OpKind::Div:
      case OpKind::FloorDiv:
      case OpKind::Shr: return quotient_bounds(op, side);
      case OpKind::Rem:
      case OpKind::Mod: return remainder_bounds(op, side);
      case OpKind::And: return masked_bounds(op, side);
      case OpKind::Cast: return cast_bounds(op.operand(0), side);
      case OpKind::Mul:
        if (!integers_.is_index(term)) return {};
        [[fallthrough]];
      case OpKind::Or:
      case OpKind::Xor: return lower && has_natural_operands(op) ? Bounds{{0}} : Bounds{};
      default: return {};
    }
  }

  Bounds index_bounds(Value* index, Side side) {
    Op* owner = index->owner->parent;
    if (owner->is(OpKind::Grid)) {
      return {{side == Side::Lower ? Affine(0) : of(owner->operand(index->index())) - 1}};
    }
    const ForOp loop{owner};
    if (!owner->is(OpKind::For) || index != loop.index()) return {};
    if (side == Side::Lower) return {{of(loop.begin())}};
    const Affine length = of(loop.end()) - of(loop.begin());
    const int64_t step = std::max<int64_t>(integers_.divisor(of(loop.step())), 1);
    return {{of(loop.end()) - 1 - residues(length - 1, step).first}};
  }

  // The least and the greatest that `value` mod `modulus` can be.
  std::pair<int64_t, int64_t> residues(const Affine& value, int64_t modulus) {
    const int64_t g = std::gcd(modulus, integers_.divisor(value - value.constant));
    const int64_t least = value.constant - floor_div(value.constant, g) * g;
    return {least, least + modulus - g};
  }

  bool has_natural_operands(const Op& op) {
    return op.attributes.flag("natural") ||
           (is_natural(of(op.operand(0))) && is_natural(of(op.operand(1))));
  }

  Bounds quotient_bounds(const Op& op, Side side) {
    const Affine& dividend = of(op.operand(0));
    int64_t by = constant_int(op.operand(1)).value_or(-1);
    if (op.is(OpKind::Shr)) by = by >= 0 && by < 32 ? int64_t{1} << by : -1;
    const bool by_constant = by > 0 && by <= Integers::kLimit;
    if ((!by_constant || op.is(OpKind::Div)) && !has_natural_operands(op)) return {};
    if (!by_constant) return {{side == Side::Lower ? Affine(0) : dividend}};
    const auto [least, greatest] = residues(dividend, by);
    return {{dividend - (side == Side::Lower ? greatest : least)}, false, by};
  }

  Bounds remainder_bounds(const Op& op, Side side) {
    const Affine& modulus = of(op.operand(1));
    const bool natural = has_natural_operands(op);
    const bool positive = op.attributes.flag("natural") || is_natural(modulus - 1);
    if (side == Side::Lower) {
      return natural || (positive && op.is(OpKind::Mod)) ? Bounds{{0}} : Bounds{};
    }
    Bounds bounds;
    if (positive) bounds.candidates.push_back(modulus - 1);
    if (natural) bounds.candidates.push_back(of(op.operand(0)));
    return bounds;
  }

  Bounds masked_bounds(const Op& op, Side side) {
    Bounds bounds;
    for (Value* operand : op.operands) {
      if (!is_natural(of(operand))) continue;
      bounds.candidates.push_back(side == Side::Lower ? Affine(0) : of(operand));
    }
    return bounds;
  }

  Bounds cast_bounds(Value* from, Side side) {
    const DType dtype = from->dtype();
    if (dtype == DType::Bool) return {{side == Side::Lower ? 0 : 1}};
    if (dtype != DType::I64) return {};
    const bool fits = is_natural(of(from) - INT32_MIN) && is_natural(Affine(INT32_MAX) - of(from));
    return fits ? Bounds{{of(from)}} : Bounds{};
  }

  Integers& integers_;
  int steps_left_ = 300;  // Nested minima and maxima multiply the cases.
};

}  // namespace

bool Integers::at_most(const Affine& a, const Affine& b) { return Prover(*this).is_natural(b - a); }

}  // namespace tile
