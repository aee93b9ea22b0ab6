// Warp specialisation. The program is copied, and each copy loses the other's effects:
//
//   for k: fill; wgmma(take)    becomes    roles { for k: wgmma(take) } { for k: fill }
//
// Both roles keep the order of the original program, so the producer fills slots in the order in
// which the consumers take them, and neither can wait for the other in a circle.
#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

void replace_with_constants(Op* op) {
  Builder builder = Builder::before(op);
  const auto zero = [&](const Value* result) { return builder.constant({}, result->type); };
  replace_op(op, mapped(op->result_values(), zero));
}

}  // namespace

void split_roles(Function& function) {
  Block& body = grid_of(function)->body();
  if (!has_op(body, OpKind::Fill) || !has_op(body, OpKind::Wgmma)) return;

  const std::vector<Op*> program = body.snapshot();
  Op* roles = Builder(body, body.parent->location).create(OpKind::Roles, {});
  Block& consumers = roles->add_block();
  Block& producer = roles->add_block();
  for (Block* role : {&consumers, &producer}) {
    Builder builder(*role);
    ValueMap map;
    for (const Op* op : program) clone(builder, op, map);
  }
  for (Op* op : program) op->erase();

  // A mask keeps an access safe from a tile of bad indices, so one role is enough to check those.
  const auto is_the_producers = [](const Op* op) {
    return op->is(OpKind::Fill) ||
           (op->attributes.flag("in_producer") && op->operand(0)->type.is_tile());
  };
  for (Op* op : find_all(consumers, is_the_producers)) op->erase();
  const std::vector<Op*> effects = find_all(producer, [](const Op* op) {
    const bool stays = op->is(OpKind::Fill) || op->attributes.flag("in_producer");
    return op->blocks.empty() && has_effect(op) && !stays;
  });
  // No fill depends on these results, so their stand-ins die with all the other tiles.
  for (Op* op : effects) replace_with_constants(op);
  remove_dead_code(*function.body);
  function.attributes.set("producer_threads", kWarpgroupThreads);
}

}  // namespace tile
