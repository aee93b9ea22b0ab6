#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/cpu/lower/dot_units.h"
#include "codegen/cpu/lower/lower_cpu.h"
#include "codegen/explain/remarks.h"
#include "codegen/ir/text.h"
#include "codegen/pipeline.h"

namespace tile {
namespace {

// Below these, a tile's elements and a program's operations, no choice is worth a remark.
constexpr int64_t kLargeTile = 256;
constexpr int64_t kLongProgram = 1 << 20;

void explain_dot(const cpu::Frame& frame, const Op* dot, Remarks& remarks) {
  const cpu::DotPlan plan(frame, dot);
  remarks.add(dot->location, "dot",
              cat(print(dot->operand(0)->type), " @ ", print(dot->operand(1)->type), " by ",
                  instruction_of(plan.unit), ", with ", plan.rows, " x ", plan.panel(),
                  " sums in registers"));
  if (plan.unit != MatrixUnit::None || !cpu::takes_pairs(frame.target, dot)) return;
  remarks.add_slow(
      dot->location,
      cat("the tiles of this dot are too small for ", instruction_of(frame.target.matrix_unit)),
      "use multiples of 16 rows and columns, and a depth of 32 or more");
}

void explain_access(const cpu::Frame& frame, Op* op, Remarks& remarks) {
  const Type& type = (is_box_access(op) ? BoxAccess{op}.value() : IndexedAccess{op}.value())->type;
  const std::string& tensor = op->operand(0)->name;
  int64_t lanes = 1;
  for (int dim = 0; is_box_access(op) && dim < type.rank(); ++dim) {
    if (BoxAccess{op}.tensor().is_contiguous(BoxAccess{op}.dims()[dim]))
      lanes = frame.width_for(type.size(dim));
  }
  const std::string way = lanes > 1               ? cat(", in vectors of ", lanes, " lanes")
                          : type.shape.empty()    ? ""
                          : is_indexed_access(op) ? ", by index"
                                                  : ", by element";
  remarks.add(op->location, std::string(name_of(op->kind)), cat(tensor, " ", print(type), way));
  if (lanes > 1 || !is_box_access(op) || type.elements() < kLargeTile) return;
  remarks.add_slow(op->location, cat("no dimension of this tile of ", tensor, " is contiguous"),
                   "tile the tensor's contiguous dimension too, or make a contiguous copy");
}

void explain_tiles(const Function& function, const Target& target, Remarks& remarks) {
  const cpu::Frame frame(function, target);
  walk(*function.body, [&](Op* op) {
    if (op->is(OpKind::Dot)) explain_dot(frame, op, remarks);
    if (is_access(op)) explain_access(frame, op, remarks);
    if (op->is(OpKind::Reduce) && op->attributes.flag("fma"))
      remarks.add(op->location, "dot", "with so few rows or columns, as sums of products");
  });
}

}  // namespace

void explain_for_cpu(const Function& guessed, const Config& config, const Target& target,
                     Remarks& remarks) {
  const PassObserver collect = remarks.observer();
  Function function = specialize(guessed, config, target, collect);
  int64_t programs = 1;
  for (const Value* count : grid_of(function)->operands)
    programs *= Guesses().of(count).value_or(1);
  const Function low = lower_for_cpu(std::move(function), config, target,
                                     [&](std::string_view pass, const Function& now) {
                                       collect(pass, now);
                                       if (pass == "prepare") explain_tiles(now, target, remarks);
                                     });
  const int64_t scratch = low.attributes.integer("scratch_bytes", 0);
  remarks.add(
      {}, "programs",
      cat("about ", counted(programs, "program"), " for ", counted(target.cpu_threads, "thread")));
  remarks.add({}, "vectors",
              cat(target.registers, " registers of ", target.vector_bytes, " bytes"));
  remarks.add({}, "scratch", cat(counted(scratch, "byte"), " for each thread"));
  if (programs < target.cpu_threads && low.attributes.integer("work") >= kLongProgram) {
    remarks.add_slow(
        {}, "there are fewer programs than threads",
        "lower the block sizes of the top-level loop, or tile another dimension in it");
  }
  if (scratch > 2 * target.cache_bytes) {
    remarks.add_slow({}, "the tiles of a program are larger than a core's cache",
                     "lower the block sizes, or set reduction_loops");
  }
}

}  // namespace tile
