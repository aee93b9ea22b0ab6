
#include "codegen/cpu/lower/extents.h"
#include "codegen/cpu/lower/steps.h"
#include "codegen/ir/rewrite.h"

namespace tile::cpu {
namespace {

// Packing does not pay for this few live rows. Only in a short tile is that worth testing for.
constexpr int64_t kFewRows = 3;
constexpr int64_t kShortTile = 16;

Value* as_sum(Builder& b, const Op* dot) {
  const Type& type = dot->result()->type;
  const int row = type.rank() - 2;
  Shape shape = type.shape;  // [..., M, N, K]
  shape.push_back(dot->operand(0)->type.shape.back());
  const auto spread = [&](Value* operand, std::initializer_list<int64_t> last_dims) {
    Ints dims = ascending(row);
    dims.insert(dims.end(), last_dims);
    return b.arrange(b.cast(operand, type.dtype), dims, shape);
  };
  Value* left = spread(dot->operand(0), {row, -1, row + 1});
  Value* right = spread(dot->operand(1), {-1, row + 1, row});
  Value* sum = b.reduce(b.mul(left, right), type.rank(), OpKind::Add);
  if (is_float(type.dtype)) sum->op->attributes.set("fma", int64_t{1});
  return b.add(dot->operand(2), sum);
}

// What to use in place of the dot, if anything. `rows` counts the live ones, or is null.
Value* without_packing(Op* dot, Value* rows) {
  Builder b = Builder::before(dot);
  const Type& type = dot->result()->type;
  const int64_t height = type.size(type.rank() - 2);
  const auto known = rows ? constant_int(rows) : height;
  if (known.value_or(height) <= kFewRows || type.shape.back().size == 1) return as_sum(b, dot);
  if (known || height > kShortTile) return nullptr;
  const auto sum = [&](Builder& inside) { return Values{as_sum(inside, dot)}; };
  const auto packed = [&](Builder& inside) {
    return Values{inside.value(OpKind::Dot, dot->operands, type, dot->attributes)};
  };
  return b.branch(b.apply(OpKind::Le, rows, kFewRows), sum, packed)->result();
}

void replace_thin_dots(Function& function) {
  const Extents extents(function);
  std::vector<std::pair<Op*, Value*>> live_rows;
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    Value* rows = extents.of(dot->result())[dot->result()->type.rank() - 2];
    live_rows.emplace_back(dot, rows && extents.is_defined_before(rows, dot) ? rows : nullptr);
  }
  for (const auto& [dot, rows] : live_rows) {
    if (Value* result = without_packing(dot, rows)) replace_op(dot, {result});
  }
}

void reduce_to_scalar(Op* assertion) {
  Builder b = Builder::before(assertion);
  for (Value*& holds = assertion->operands[0]; holds->type.is_tile();) {
    holds = b.reduce(holds, holds->type.rank() - 1, OpKind::And);
  }
}

void copy_foreign_yields(ForOp loop) {
  Builder b = Builder::before(loop.op->body().last());
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    Value*& value = loop.yielded(i);
    const bool is_own = value->op && value->block() == &loop.op->body();
    if (!value->type.is_tile() || is_own || value == loop.carried(i)) continue;
    value =
        b.value(OpKind::Arrange, {value}, value->type, {{"dims", ascending(value->type.rank())}});
  }
}

}  // namespace

void prepare(Function& function) {
  for (Op* assertion : find_all(*function.body, OpKind::Assert)) reduce_to_scalar(assertion);
  replace_thin_dots(function);
  remove_dead_code(*function.body);
  for (Op* loop : find_all(*function.body, OpKind::For)) copy_foreign_yields({loop});
}

}  // namespace tile::cpu
