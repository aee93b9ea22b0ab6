#include "codegen/gpu/layout/warp_dots.h"

#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"

namespace tile {
namespace {

LayoutMaker start_with(int64_t run, WarpUnit::Fragment fragment, const Shape& shape) {
  LayoutMaker maker(shape);
  maker.give(Owner::Register, WarpUnit::Inner, run);
  for (const auto& [owner, dim, size] : fragment) maker.give(owner, dim, size);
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
  warps = split_among_warps(result.size(0), result.size(1), threads / target.warp_size,
                            op->attributes.flag("in_squares"));

  using enum WarpUnit::Dim;
  const WarpUnit unit = warp_unit(target);
  const int64_t run = op->attributes.integer("run");
  depth = kPieceSide * run / unit.result_run;
  LayoutMaker a = start_with(run, unit.left, op->operand(0)->type.shape);
  LayoutMaker d = start_with(unit.result_run, unit.left, result.shape);
  left = a.layout();
  right = start_with(run, unit.right, {kPieceSide, depth}).layout();
  sum = d.layout();

  a.give(Owner::Thread, Outer, warps.rows);
  a.give_rest_to_registers(Inner);
  a.give_rest_to_registers(Outer);
  whole_left = a.layout();

  d.give(Owner::Thread, Outer, warps.rows);
  d.give(Owner::Register, Inner, result.size(1) / kPieceSide / warps.columns);
  d.give(Owner::Thread, Inner, warps.columns);
  d.give_rest_to_registers(Outer);
  whole_sum = d.layout();
}

// Few, since each reads the whole right operand.
int64_t choose_warps(int64_t sums, int64_t wanted, const Target& target) {
  const int64_t usual = std::min<int64_t>(ceil_div(sums, kPieceSide * kPieceSide), 4);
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
  return std::gcd(target.vector_bytes / bytes, a.size(1) / 4);
}

int64_t read_bytes(const Op* dot, const Target& target) {
  if (warp_unit(target).has_ldmatrix) return 16;
  return dot->attributes.integer("run") * bytes_of(dot->operand(0)->dtype());
}

bool loads_either_way(DType dtype, const Target& target) {
  return warp_unit(target).has_ldmatrix && bytes_of(dtype) == 2;
}

}  // namespace tile
