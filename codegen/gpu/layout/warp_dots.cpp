#include "codegen/gpu/layout/warp_dots.h"

#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/layouts.h"

namespace tile {
namespace {

LayoutMaker start_with(int64_t run, WarpUnit::Fragment fragment, const Shape& shape) {
  const int64_t outer = std::ssize(shape) - 2;
  LayoutMaker maker(shape);
  maker.give(Owner::Register, outer + WarpUnit::Inner, run);
  for (const auto& [owner, dim, size] : fragment) maker.give(owner, outer + dim, size);
  return maker;
}

}  // namespace

WarpSplit split_among_warps(int64_t rows, int64_t columns, int64_t warps, bool in_squares) {
  const auto with_rows = [&](int64_t row_warps) {
    return WarpSplit{row_warps, std::gcd(warps / row_warps, ceil_div(columns, kPieceSide))};
  };
  const auto reads = [&](WarpSplit split) { return rows / split.rows + columns / split.columns; };
  WarpSplit best = with_rows(std::gcd(warps, ceil_div(rows, kPieceSide)));
  while (in_squares && best.rows > 1 && reads(with_rows(best.rows / 2)) < reads(best)) {
    best = with_rows(best.rows / 2);
  }
  return best;
}

bool has_whole_pieces(const Op* dot) {
  const Type& a = dot->operand(0)->type;
  const Type& result = dot->result()->type;
  const int last = a.rank() - 1;
  return bytes_of(result.dtype) == 4 && a.size(last - 1) % kPieceSide == 0 &&
         result.size(last) % kPieceSide == 0 &&
         a.size(last) % (bytes_of(a.dtype) == 1 ? 32 : 16) == 0;
}

bool warps_take_inputs(const Op* dot, const Target& target) {
  return target.multiplies(dot->operand(0)->dtype()) || (is_tf32(dot) && target.multiplies_tf32());
}

bool works_on_rows_of_dots(const Function& function) {
  if (!has_dots(*function.body)) return false;  // Each search below may visit the whole kernel.
  return has_op(*function.body, [](const Op* op) {
    return (is_dot(op) || op->is(OpKind::Reduce)) && comes_from_dot(op->operand(0));
  });
}

WarpDot::WarpDot(const Op* op, int64_t threads, const Target& target) {
  const Type& result = op->result()->type;
  const int64_t outer = result.rank() - 2;
  const int64_t inner = outer + 1;
  const WarpUnit unit = warp_unit(target);
  const int64_t run = op->attributes.integer("run");
  depth = kPieceSide * run / unit.result_run;
  left = start_with(run, unit.left, {kPieceSide, depth}).layout();
  right = start_with(run, unit.right, {kPieceSide, depth}).layout();
  sum = start_with(unit.result_run, unit.left, {kPieceSide, kPieceSide}).layout();

  LayoutMaker a = start_with(run, unit.left, op->operand(0)->type.shape);
  LayoutMaker d = start_with(unit.result_run, unit.left, result.shape);
  const int64_t all_warps = threads / target.warp_size;
  for (const int64_t dim : descending(outer)) {
    const int64_t along = std::gcd(result.size(dim), all_warps / batch_warps);
    for (LayoutMaker* maker : {&a, &d}) maker->give(Owner::Thread, dim, along);
    batch_warps *= along;
  }
  warps = split_among_warps(result.size(outer), result.size(inner), all_warps / batch_warps,
                            op->attributes.flag("in_squares"));

  a.give(Owner::Thread, outer, warps.rows);
  a.give_rest_to_registers(inner);
  d.give(Owner::Thread, outer, warps.rows);
  d.give(Owner::Register, inner, result.size(inner) / kPieceSide / warps.columns);
  d.give(Owner::Thread, inner, warps.columns);
  for (const int64_t dim : descending(inner)) {
    for (LayoutMaker* maker : {&a, &d}) maker->give_rest_to_registers(dim);
  }
  whole_left = a.layout();
  whole_sum = d.layout();
}

// Few, since each reads the whole right operand.
int64_t choose_warps(int64_t sums, int64_t wanted, const Target& target) {
  const int64_t usual = std::min<int64_t>(ceil_div(sums, 2 * kPieceSide * kPieceSide), 4);
  // Operands that are not copied in the background wait in registers.
  const int64_t most = wanted > 0 || target.has_async_copy ? kMostUnrolled : 128;
  const int64_t needed = ceil_div(sums, most * target.warp_size);
  const int64_t warps = std::max(wanted > 0 ? wanted : usual, std::min<int64_t>(needed, 8));
  return std::min(next_power_of_two(warps), target.max_threads / target.warp_size);
}

int64_t choose_run(const Op* dot, bool is_chained, const Target& target) {
  const Type& a = dot->operand(0)->type;
  const int64_t bytes = bytes_of(a.dtype);
  if (warp_unit(target).has_ldmatrix) return 4 / bytes;
  if (is_chained && bytes > 1) return warp_unit(target).result_run;
  return std::gcd(target.vector_bytes / bytes, a.shape.back().size / 4);
}

int64_t read_bytes(const Op* dot, const Target& target) {
  if (warp_unit(target).has_ldmatrix) return 16;
  return dot->attributes.integer("run") * bytes_of(dot->operand(0)->dtype());
}

int64_t contiguous_side(const Value* batch) {
  const int64_t last = batch->type.rank() - 1;
  int64_t rows = last - 1;
  for (; is_transpose(batch->op); batch = batch->op->operand(0))
    rows = batch->op->attributes.ints("dims")[rows];
  return batch->defined_by(OpKind::Load) && contiguous_dim({batch->op}) == rows ? last - 1 : last;
}

bool loads_either_way(DType dtype, const Target& target) {
  return warp_unit(target).has_ldmatrix && bytes_of(dtype) == 2;
}

}  // namespace tile
