#include <numeric>

#include "codegen/ir/rewrite.h"
#include "codegen/lower/cpu/steps.h"

namespace tile::cpu {
namespace {

Ints first_dims(int rank) {
  Ints dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

void replace_with_sum(Op* dot) {
  Builder b = Builder::before(dot);
  const Type& type = dot->result()->type;
  const int row = type.rank() - 2;
  Shape shape = type.shape;  // [..., M, N, K]
  shape.push_back(dot->operand(0)->type.shape.back());
  const auto spread = [&](Value* operand, std::initializer_list<int64_t> last_dims) {
    Ints dims = first_dims(row);
    dims.insert(dims.end(), last_dims);
    return b.arrange(b.cast(operand, type.dtype), dims, shape);
  };
  Value* left = spread(dot->operand(0), {row, -1, row + 1});
  Value* right = spread(dot->operand(1), {-1, row + 1, row});
  Value* sum = b.value(OpKind::Reduce, {b.mul(left, right)}, type,
                       {{"combine", "add"}, {"dim", int64_t{type.rank()}}});
  replace_op(dot, {b.add(dot->operand(2), sum)});
}

void copy_foreign_yields(ForOp loop) {
  Builder b = Builder::before(loop.op->body().last());
  for (size_t i = 0; i < loop.carried_count(); ++i) {
    Value*& value = loop.yielded(i);
    const bool is_own = value->op && value->block() == &loop.op->body();
    if (!value->type.is_tile() || is_own || value == loop.carried(i)) continue;
    value =
        b.value(OpKind::Arrange, {value}, value->type, {{"dims", first_dims(value->type.rank())}});
  }
}

}  // namespace

void prepare(Function& function) {
  for (Op* dot : find_all(*function.body, OpKind::Dot)) {
    const Type& type = dot->result()->type;
    if (type.size(type.rank() - 2) == 1 || type.size(type.rank() - 1) == 1) replace_with_sum(dot);
  }
  remove_dead_code(*function.body);
  for (Op* loop : find_all(*function.body, OpKind::For)) copy_foreign_yields({loop});
}

}  // namespace tile::cpu
