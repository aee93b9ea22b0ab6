#include "codegen/analysis/integers.h"

#include <algorithm>
#include <numeric>

namespace tile {
namespace {

// A longer sum becomes one term, which keeps the analysis linear.
constexpr size_t kMaxTerms = 16;

Affine term(Value* value) {
  Affine affine;
  affine.terms.emplace_back(value, 1);
  return affine;
}

// The `for` or `grid` of which the value is an index; else null.
Op* indexed_by(const Value* value) {
  Op* op = value->owner ? value->owner->parent : nullptr;
  if (!op) return nullptr;
  return op->is(OpKind::Grid) || (op->is(OpKind::For) && ForOp{op}.index() == value) ? op : nullptr;
}

// What is left of a loop cannot overflow, even where its end was loaded.
bool is_rest_of_loop(const Op& op) {
  Op* loop = op.is(OpKind::Sub) ? indexed_by(op.operand(1)) : nullptr;
  return loop && loop->is(OpKind::For) && ForOp{loop}.end() == op.operand(0);
}

bool is_index_source(const Op& op) {
  return op.is(OpKind::Param, OpKind::Constant, OpKind::BlockSize, OpKind::BlockCount) ||
         is_rest_of_loop(op) || op.attributes.flag("of_grid");
}

int64_t divisor_of_product(int64_t a, int64_t b) {
  return Integers::can_scale(a, b) ? a * b : std::max(a, b);
}

}  // namespace

Affine Affine::of(Value* value) { return Integers().of(value); }

Affine Affine::operator+(const Affine& other) const {
  Affine sum = *this;
  sum.constant += other.constant;
  for (const auto& [value, factor] : other.terms) {
    const auto same = std::ranges::find(sum.terms, value, &std::pair<Value*, int64_t>::first);
    if (same == sum.terms.end()) {
      sum.terms.emplace_back(value, factor);
    } else if (same->second += factor; same->second == 0) {
      sum.terms.erase(same);
    }
  }
  return sum;
}

Affine Affine::operator-(const Affine& other) const { return *this + other * -1; }

Affine Affine::operator*(int64_t factor) const {
  if (factor == 0) return 0;
  Affine product = *this;
  product.constant *= factor;
  for (auto& entry : product.terms) entry.second *= factor;
  return product;
}

int64_t Affine::coefficient(const Value* value) const {
  for (const auto& [candidate, factor] : terms) {
    if (candidate == value) return factor;
  }
  return 0;
}

int64_t Affine::magnitude() const {
  int64_t largest = std::abs(std::max(constant, -INT64_MAX));
  for (const auto& entry : terms) largest = std::max(largest, std::abs(entry.second));
  return largest;
}

Value* Affine::build(Builder& builder, DType dtype) const {
  Value* sum = builder.integer(0, dtype);
  for (const OpKind kind : {OpKind::Add, OpKind::Sub}) {
    for (const auto& [value, factor] : terms) {
      if ((factor > 0) != (kind == OpKind::Add)) continue;
      sum = builder.apply(kind, {sum, builder.mul(builder.cast(value, dtype), std::abs(factor))});
    }
  }
  return builder.add(sum, constant);
}

int64_t known_divisor(Value* value) {
  Integers integers;
  return integers.divisor(integers.of(value));
}

bool provably_at_most(const Affine& a, const Affine& b) { return Integers().at_most(a, b); }

bool is_plausible_index(const Affine& value, DType dtype) {
  const bool narrow = dtype == DType::I32;
  const int64_t largest_factor = int64_t{1} << (narrow ? 24 : 40);
  const auto is_small = [&](const auto& entry) { return std::abs(entry.second) <= largest_factor; };
  return value.magnitude() <= (narrow ? int64_t{1} << 30 : Integers::kLimit) &&
         std::ranges::all_of(value.terms, is_small);
}

bool Integers::can_scale(const Affine& value, int64_t factor) {
  return value.magnitude() <= kLimit / std::max<int64_t>(Affine(factor).magnitude(), 1);
}

Integers::Node& Integers::node(Value* value) {
  if (const auto found = nodes_.find(value); found != nodes_.end()) return found->second;
  Node described = describe(value);
  return nodes_.emplace(value, std::move(described)).first->second;
}

Integers::Node Integers::describe(Value* value) {
  Node result{term(value)};
  if (!value->type.is_scalar() || !is_int(value->dtype())) return result;
  if (const auto number = constant_int(value)) {
    const bool is_exact = can_scale(*number, 1) && (*number >= 0 || is_signed_int(value->dtype()));
    return is_exact ? Node{*number, 0, true} : result;
  }
  if (!is_index_dtype(value->dtype())) return result;
  if (const Op* loop = indexed_by(value)) {
    const size_t bounds = loop->is(OpKind::For) ? ForOp::kBounds : loop->operands.size();
    for (size_t i = 0; i < bounds; ++i) {
      result.depth = std::max(result.depth, depth(loop->operand(i)) + 1);
    }
    result.is_index = true;
    return result;
  }
  if (!value->op) return result;
  const Op& op = *value->op;
  if (is_elementwise(op.kind)) {
    result.is_index = true;
    for (Value* operand : op.operands) {
      result.depth = std::max(result.depth, depth(operand) + 1);
      result.is_index &= operand->dtype() == DType::Bool || is_index(operand);
    }
  }
  result.is_index |= is_index_source(op);
  const bool widens = op.is(OpKind::Cast) && op.operand(0)->dtype() == DType::I32;
  if (widens) {
    result.affine = of(op.operand(0));
  } else if (const auto sum = result.is_index ? decompose(op) : std::nullopt) {
    result.is_index = is_plausible_index(*sum, value->dtype());
    if (result.is_index && sum->terms.size() <= kMaxTerms) result.affine = *sum;
  }
  return result;
}

std::optional<Affine> Integers::decompose(const Op& op) {
  const auto scaled = [](const Affine& value, int64_t factor) {
    return can_scale(value, factor) ? value * factor : Affine(INT64_MAX);
  };
  if (!is_elementwise(op.kind)) return std::nullopt;
  const Affine& a = of(op.operands.front());
  const Affine& b = of(op.operands.back());
  switch (op.kind) {
    case OpKind::Add: return a + b;
    case OpKind::Sub: return a - b;
    case OpKind::Neg: return a * -1;
    case OpKind::Mul:
      if (a.is_constant()) return scaled(b, a.constant);
      return b.is_constant() ? std::optional(scaled(a, b.constant)) : std::nullopt;
    case OpKind::Shl:
      if (!b.is_constant()) return std::nullopt;
      return scaled(a, int64_t{1} << std::clamp<int64_t>(b.constant, 0, 62));
    default: return std::nullopt;
  }
}

int64_t Integers::divisor(const Affine& value) {
  int64_t common = std::abs(value.constant);
  for (const auto& [part, factor] : value.terms) {
    Node& known = node(part);
    if (known.divisor < 0) known.divisor = term_divisor(part);
    common = std::gcd(common, divisor_of_product(std::abs(factor), known.divisor));
  }
  return common;
}

int64_t Integers::term_divisor(Value* term) {
  if (!term->type.is_scalar() || !is_int(term->dtype())) return 1;
  if (Op* op = indexed_by(term); op && op->is(OpKind::For)) {
    return std::gcd(divisor(of(ForOp{op}.begin())), divisor(of(ForOp{op}.step())));
  }
  const Op* op = term->op;
  if (!op) return 1;
  if (!is_elementwise(op->kind)) return op->attributes.integer("multiple_of", 1);
  const int64_t a = divisor(of(op->operand(op->is(OpKind::Select) ? 1 : 0)));
  const int64_t b = divisor(of(op->operands.back()));
  const int64_t number = constant_int(op->operands.back()).value_or(-1);
  // Only powers of two survive wrapping.
  const auto wrapped = [&](int64_t n) { return is_index(term) ? n : power_of_two_in(n); };
  switch (op->kind) {
    case OpKind::Min:
    case OpKind::Max:
    case OpKind::Select:
    case OpKind::Rem:
    case OpKind::Mod: return std::gcd(a, b);
    case OpKind::Add:
    case OpKind::Sub:
    case OpKind::Neg: return wrapped(std::gcd(a, b));
    case OpKind::Mul: return wrapped(divisor_of_product(a, b));
    case OpKind::Shl:
      return wrapped(divisor_of_product(a, int64_t{1} << std::clamp<int64_t>(number, 0, 31)));
    case OpKind::Div:
    case OpKind::FloorDiv: return number > 0 && a % number == 0 ? a / number : 1;
    case OpKind::And: return std::max(power_of_two_in(a), power_of_two_in(b));
    case OpKind::Or:
    case OpKind::Xor:
    case OpKind::Cast: return power_of_two_in(std::gcd(a, b));
    default: return 1;
  }
}

}  // namespace tile
