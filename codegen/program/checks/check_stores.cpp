// Programs run in no order, so if several store different values to one place, which one stays is
// chance. The source shows this where a value follows an axis of the grid, and neither the address
// nor any condition of the store does:
//
//   for rows, columns in hl.tile(x.size()):
//       out[rows] = x[rows, columns].sum(1)
#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/ir/rewrite.h"
#include "codegen/program/checks/extremes.h"

namespace tile {
namespace {

// A count only says where the padding begins.
Values without_counts(Op* op) {
  if (op->is(OpKind::Mask)) return {op->operand(0)};
  Values operands = op->operands;
  if (!is_box_access(op)) return operands;
  const BoxAccess box{op};
  const auto counts = operands.begin() + static_cast<int64_t>(box.first_count());
  operands.erase(counts, counts + box.rank());
  return operands;
}

// Unlike `inputs_of`, this keeps a loop's variables apart, and follows its bounds. An index does
// not depend on where its loop ends.
ValueSet sources_of(const Values& values) {
  return walk_back({values.begin(), values.end()}, [](const Value* value) {
    const ForOp loop{definer_of(value)};
    if (loop.op->blocks.empty()) return without_counts(loop.op);
    Values sources = direct_sources(value);
    if (!loop.op->is(OpKind::For)) return sources;
    sources.insert(sources.end(), {loop.begin(), loop.step()});
    if (value == loop.index()) return sources;
    sources.push_back(loop.end());
    if (loop.is_while()) sources.push_back(loop.carried(0));
    return sources;
  });
}

// What decides where the store goes, and which programs skip it. A loop's bounds count only if they
// come from a test, as in `range(n if tile.id == 0 else 0)`.
ValueSet deciders_of(Op* store) {
  Values values = without_counts(store);
  values.erase(values.begin(), values.begin() + 2);
  const auto is_test = [](const Value* value) { return value->dtype() == DType::Bool; };
  for (Op* outer = store->parent->parent; !outer->is(OpKind::Grid); outer = outer->parent->parent) {
    const ForOp loop{outer};
    if (outer->is(OpKind::If)) {
      values.push_back(outer->operand(0));
    } else if (loop.is_while()) {
      values.push_back(loop.carried(0));
    } else if (std::ranges::any_of(sources_of({loop.begin(), loop.end()}), is_test)) {
      values.insert(values.end(), {loop.begin(), loop.end()});
    }
  }
  return sources_of(values);
}

// As `out[i] += 1` does.
bool updates_in_place(Op* store) {
  const Value* value = store->operand(1);
  while (value->defined_by(OpKind::Cast)) value = value->op->operand(0);
  const bool changes = value->defined_by(OpKind::Add) || value->defined_by(OpKind::Sub) ||
                       value->defined_by(OpKind::Mul);
  if (!changes || !store->is(OpKind::Store)) return false;
  const BoxAccess to{store};
  return std::ranges::any_of(sources_of({store->operand(1)}), [&](const Value* source) {
    const BoxAccess from{source->defined_by(OpKind::Load)};
    bool is_same = from.op && from.tensor().op == to.tensor().op;
    for (int dim = 0; is_same && dim < to.tensor().rank(); ++dim)
      is_same = are_equal(from.origin(dim), to.origin(dim));
    return is_same;
  });
}

// With the result of an atomic, programs may take turns, or each its own place.
bool programs_may_cooperate(const Function& function) {
  const std::vector<Op*> atomics = Effects(*function.body).atomics();
  if (atomics.empty()) return false;
  const Uses uses(*function.body);
  return std::ranges::any_of(atomics, [&](const Op* op) {
    return is_ordered_atomic(op) || !uses.of(op->result()).empty();
  });
}

bool has_several_programs(const Function& function, const Config& config, const Host& host,
                          Op* store, Value* count) {
  const Ints block_sizes = block_sizes_of(function, config);
  Integers kernel;
  checks::LaneModel model(function, block_sizes, kernel, store);
  Value* several = model.at_most(2, model.integers().of(model.value(count)));
  return model.is_known(several, {}) &&
         model.ask(host, model.make(OpKind::And, {several, is_reached(model, {})})) != 0;
}

// Where the top-level loop's bounds are in memory, each program loads them for itself, and then
// takes its share of the trips in a loop that steps by the number of programs.
void check_loaded_bounds(const Op* grid) {
  const Block& program = grid->body();
  if (program.ops.empty() || !program.last()->is(OpKind::For) || grid->operands.size() != 1) return;
  const ForOp share{program.last()};
  if (!are_equal(share.begin(), program.argument(0)) || !are_equal(share.step(), grid->operand(0)))
    return;
  for (const Value* value : sources_of({share.end()})) {
    if (!value->op || !is_access(value->op)) continue;
    const std::vector<Op*> writes =
        Effects(program).accesses_to(TensorOp(value->op->operand(0)), kWrites);
    if (writes.empty()) continue;
    throw UserError("ConflictingStores",
                    cat("This writes the memory of `", value->op->operand(0)->name,
                        "`, from which other programs may still load the bounds of the top-level "
                        "loop. Take the bounds from a clone."),
                    writes[0]->location);
  }
}

}  // namespace

void check_stores(const Function& function, const Config& config, const Host& host) {
  const Op* grid = grid_of(function);
  check_loaded_bounds(grid);
  if (programs_may_cooperate(function)) return;
  walk(grid->body(), [&](Op* store) {
    if (!store->is(OpKind::Store) && !store->is(OpKind::Scatter)) return;
    const Value* tensor = store->operand(0);
    const ValueSet deciders = deciders_of(store);
    const auto is_assembly = [](const Value* value) {
      return value->defined_by(OpKind::Asm) != nullptr;
    };
    for (const auto& index : grid->body().arguments) {
      if (deciders.contains(index.get()) || std::ranges::any_of(deciders, is_assembly)) continue;
      if (!sources_of({store->operand(1)}).contains(index.get()) && !updates_in_place(store))
        continue;
      if (!has_several_programs(function, config, host, store, grid->operand(index->index())))
        continue;
      throw UserError(
          "ConflictingStores",
          cat("Several programs store different values to one place of `", tensor->name,
              "`, since the subscript does not follow dimension ", index->index(),
              " of the top-level loop. Move that dimension to an inner loop, which runs in order, "
              "or combine the values with an atomic such as hl.atomic_add."),
          store->location);
    }
  });
}

}  // namespace tile
