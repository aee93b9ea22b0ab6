#include "codegen/gpu/layout/warp_dots.h"

#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"

namespace tile {
namespace {

constexpr int kOuter = 0;
constexpr int kInner = 1;

struct Part {
  Owner owner;
  int dim;
  int64_t size;
};
using Fragment = std::vector<Part>;  // Least significant first.

// MFMA is given its operands the other way round, so that its result lies like its left operand.
Fragment left_fragment(MatrixUnit unit, int64_t run) {
  using enum Owner;
  if (unit == MatrixUnit::Mfma)
    return {{Register, kInner, run}, {Thread, kOuter, 16}, {Thread, kInner, 4}};
  return {{Register, kInner, run},
          {Thread, kInner, 4},
          {Thread, kOuter, 8},
          {Register, kOuter, 2},
          {Register, kInner, 2}};
}

Fragment right_fragment(MatrixUnit unit, int64_t run) {
  Fragment parts = left_fragment(unit, run);
  if (unit == MatrixUnit::MmaSync) std::swap(parts[3], parts[4]);
  return parts;
}

int64_t run_of_result(MatrixUnit unit) { return unit == MatrixUnit::Mfma ? 4 : 2; }

LayoutMaker start_with(const Fragment& fragment, const Shape& shape) {
  LayoutMaker maker(shape);
  for (const Part& part : fragment) maker.give(part.owner, part.dim, part.size);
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
  bool found = false;
  walk(*function.body, [&](const Op* op) {
    found = found || ((is_dot(op) || op->is(OpKind::Reduce)) && comes_from_dot(op->operand(0)));
  });
  return found;
}

WarpDot::WarpDot(const Op* op, int64_t threads, const Target& target) {
  const Type& result = op->result()->type;
  warps = split_among_warps(result.size(0), result.size(1), threads / target.warp_size,
                            op->attributes.flag("in_squares"));

  const MatrixUnit unit = target.matrix_unit;
  const int64_t run = op->attributes.integer("run");
  depth = kPieceSide * run / run_of_result(unit);
  LayoutMaker a = start_with(left_fragment(unit, run), op->operand(0)->type.shape);
  LayoutMaker d = start_with(left_fragment(unit, run_of_result(unit)), result.shape);
  left = a.layout();
  right = start_with(right_fragment(unit, run), {kPieceSide, depth}).layout();
  sum = d.layout();

  a.give(Owner::Thread, kOuter, warps.rows);
  a.give_rest_to_registers(kInner);
  a.give_rest_to_registers(kOuter);
  whole_left = a.layout();

  d.give(Owner::Thread, kOuter, warps.rows);
  d.give(Owner::Register, kInner, result.size(1) / kPieceSide / warps.columns);
  d.give(Owner::Thread, kInner, warps.columns);
  d.give_rest_to_registers(kOuter);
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
  if (target.matrix_unit == MatrixUnit::MmaSync) return 4 / bytes;
  if (is_chained && bytes > 1) return run_of_result(target.matrix_unit);
  return std::gcd(target.vector_bytes / bytes, a.size(1) / 4);
}

int64_t read_bytes(const Op* dot, const Target& target) {
  if (target.matrix_unit == MatrixUnit::MmaSync) return 16;
  return dot->attributes.integer("run") * bytes_of(dot->operand(0)->dtype());
}

bool loads_either_way(DType dtype, const Target& target) {
  return target.matrix_unit == MatrixUnit::MmaSync && bytes_of(dtype) == 2;
}

}  // namespace tile
