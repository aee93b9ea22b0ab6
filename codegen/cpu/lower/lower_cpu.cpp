#include "codegen/cpu/lower/lower_cpu.h"

#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/cpu/lower/steps.h"
#include "codegen/ir/text.h"
#include "codegen/passes/least.h"

namespace tile {
namespace {

double trips_of(ForOp loop) {
  constexpr double kUnknown = 64;
  const auto begin = constant_number(loop.begin());
  const auto end = constant_number(loop.end());
  const auto step = constant_number(loop.step());
  return begin && end && step && !loop.is_while() ? std::max(0.0, (*end - *begin) / *step)
                                                  : kUnknown;
}

double work_of(const Block& block) {
  double total = 0;
  for (const auto& op : block.ops) {
    double work = op->results.empty() ? 0 : static_cast<double>(op->result()->type.elements());
    if (op->is(OpKind::Dot))
      work *= static_cast<double>(op->operand(0)->type.shape.back().size) / 4;
    for (const auto& inner : op->blocks) work += work_of(*inner);
    total += op->is(OpKind::For) ? work * trips_of({op.get()}) : work;
  }
  return total;
}

// This also keeps every size and offset that follows from overflowing.
void check_tile_sizes(const Function& function) {
  for_each_value(*function.body, [](const Value* value) {
    double elements = 1;
    for (const Dim& dim : value->type.shape) elements *= static_cast<double>(dim.size);
    if (elements < 0x1p31) return;
    throw UserError("InvalidConfig",
                    cat("a tile of ", print(value->type),
                        " has 2^31 elements or more; lower block_sizes, or set reduction_loops"),
                    (value->op ? value->op : value->owner->parent)->location);
  });
}

}  // namespace

Function lower_for_cpu(Function function, const Config& config, const Target& target,
                       const PassObserver& observer) {
  check_tile_sizes(function);
  const auto work = static_cast<int64_t>(std::clamp(work_of(*function.body), 1.0, 1e9));
  const PassRunner run(function, observer);
  run("transpose_narrow_dots", cpu::transpose_narrow_dots);
  run("pack_ranks", pack_ranks);
  run("prepare", cpu::prepare);
  run("lower_tiles", cpu::lower_tiles, config, target);
  run("expand_ops", cpu::expand_ops);
  run("assign_scratch", cpu::assign_scratch);
  function.attributes.set("work", work);
  return function;
}

}  // namespace tile
