// A kernel uses one kind of matrix unit: warpgroups if they suit all the dots that warps do, and
// leave all tiles in registers. That also fixes its threads. A bf16 dot with a result of 128 x 256
// becomes a `wgmma` of two warpgroups on sm_90a and a `warp_dot` on sm_80. On gfx1100 it is left to
// the CUDA cores.
#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/schedule/warpgroups.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// The dots of a shorter chain are made to overlap, and so hold their results together.
constexpr int64_t kLongChain = 6;

bool suits_wgmma(const Op* dot, const Target& target) {
  const Type& result = dot->result()->type;
  return target.has_wgmma && (wgmma_takes(dot->operand(0)->dtype()) || is_tf32(dot)) &&
         result.rank() == 2 && has_whole_pieces(dot) && result.size(0) % kWgmmaRows == 0;
}

bool suits_warps(const Op* dot, const Target& target) {
  return warps_take_inputs(dot, target) && has_whole_pieces(dot);
}

// Beneath any transposes, which cost nothing in shared memory.
Value* as_f16(Value* tile) {
  Builder builder = Builder::after(tile);
  if (!is_transpose(tile->op)) return builder.cast(builder.cast(tile, DType::F32), DType::F16);
  return builder.value(OpKind::Arrange, {as_f16(tile->op->operand(0))}, tile->type.with(DType::F16),
                       tile->op->attributes);
}

// f16 holds every fp8 number.
void widen_if_unsuited(Op* dot, const Function& function, const Target& target) {
  if (!is_float8(dot->operand(0)->dtype()) || !target.multiplies(DType::F16)) return;
  const bool is_short = !sums_coarsely(dot->operand(0)->dtype(), function) ||
                        dot->operand(0)->type.shape.back().size <= kLongestFloat8Sum;
  if (suits_wgmma(dot, target) ? is_short : suits_warps(dot, target)) return;
  for (const size_t i : {0, 1}) dot->operands[i] = as_f16(dot->operand(i));
}

// Whether the product must be added to the accumulator outside the unit, to keep its sum short.
bool sums_apart(const Op* dot, const Function& function) {
  return sums_coarsely(dot->operand(0)->dtype(), function) &&
         constant_number(dot->operand(2)) != 0.0;
}

void sum_apart(Op* wgmma) {
  Builder builder = Builder::before(wgmma);
  const Type& type = wgmma->result()->type;
  const Values operands{wgmma->operand(0), wgmma->operand(1), builder.constant({}, type)};
  replace_op(wgmma, {builder.add(wgmma->operand(2), builder.value(OpKind::Wgmma, operands, type))});
}

// How many tiles of its result a dot adds to those in registers. One that goes on from another's
// result, rescaled or not, takes its place, and a sum that is added apart needs one more.
int64_t copies_of(const Op* dot, const Uses& uses) {
  const Value* start = dot->operand(2);
  if (start->defined_by(OpKind::Mul)) start = start->op->operand(0);
  const bool goes_on = is_dot(start->op) && start->op->parent == dot->parent && uses.only(start);
  const Op* user = uses.only(dot->result());
  return (goes_on ? 0 : 1) + (user && user->is(OpKind::Add) ? 1 : 0);
}

// Whether the earlier dot's result, or a tile that is made from it lane by lane, is still needed
// when the later dot of that block starts. What a loop carries always is.
bool is_held_during(const Op* earlier, const Op* later, const Uses& uses) {
  const auto heirs = [&](const Value* tile) {
    Values made;
    for (const Op* user : uses.of(tile)) {
      const bool goes_on = is_dot(user) ? copies_of(user, uses) == 0 && user->operand(2) == tile
                                        : !user->is(OpKind::Reduce);
      if (goes_on) std::ranges::copy(user->result_values(), std::back_inserter(made));
    }
    return made;
  };
  const ValueSet tiles = walk_back({earlier->result()}, heirs);
  const auto needs = [&](const auto& op) {
    return std::ranges::any_of(all_operands(&*op),
                               [&](const Value* x) { return tiles.contains(x); });
  };
  const OpList& ops = later->parent->ops;
  const auto from_later = std::ranges::subrange(OpList::const_iterator(later->position), ops.end());
  if (earlier == later || needs(ops.back())) return true;
  return !contains(from_later, earlier, &std::unique_ptr<Op>::get) &&
         std::ranges::any_of(from_later, needs);
}

// In a long chain of dots, only those count whose results are held when the most are.
void count_only_the_peak(std::vector<DotResult>& results, const Uses& uses) {
  const auto held_during = [&](const DotResult& later) {
    int64_t sums = 0;
    for (const DotResult& each : results) {
      if (each.dot->parent == later.dot->parent && is_held_during(each.dot, later.dot, uses))
        sums += each.rows * each.columns * each.copies;
    }
    return sums;
  };
  const DotResult peak = std::ranges::max(results, {}, held_during);
  for (DotResult& each : results) {
    if (each.dot->parent != peak.dot->parent || !is_held_during(each.dot, peak.dot, uses))
      each.copies = 0;
  }
}

int64_t threads_for_wgmma(const Function& function, const std::vector<Op*>& dots,
                          const Config& config) {
  const Uses uses(*function.body);
  auto results = mapped(dots, [&](const Op* dot) {
    const Type& type = dot->result()->type;
    return DotResult{dot, type.size(0), type.size(1),
                     sums_apart(dot, function) ? 2 : copies_of(dot, uses)};
  });
  if (std::ssize(results) > kLongChain) count_only_the_peak(results, uses);
  return choose_warpgroups(results, config.num_warps) * kWarpgroupThreads;
}

int64_t threads_for_warps(const Function& function, const std::vector<Op*>& dots,
                          const Config& config, const Target& target) {
  int64_t sums = 0;
  const Uses uses(*function.body);
  for (const Op* dot : dots) sums += copies_of(dot, uses) * dot->result()->type.elements();
  return choose_warps(sums, config.num_warps, target) * target.warp_size;
}

int64_t threads_for_tiles(const Function& function, const Config& config, const Target& target) {
  int64_t largest = 1;
  walk(*function.body, [&](const Op* op) {
    const int64_t weight = op->is(OpKind::Dot) ? 2 : 1;
    for (const auto& result : op->results) {
      largest = std::max(largest, weight * result->type.elements());
    }
  });
  const auto count = [&](OpKind kind) { return std::ssize(find_all(*function.body, kind)); };
  if (count(OpKind::Dot) > 0) return choose_threads(largest, config.num_warps, target);
  const TileWork work{largest, count(OpKind::Load), count(OpKind::Reduce) > 0,
                      function.attributes.has("cluster") && count(OpKind::Least) == 0};
  return choose_threads(work, config.num_warps, target);
}

// A tile that outgrows the registers lives in memory, where a running dot cannot have it.
bool fits_registers(const Function& function, const std::vector<Op*>& dots, int64_t threads) {
  std::unordered_set<const Value*> operands;
  for (const Op* dot : dots) {
    for (const Value* value : {dot->operand(0), dot->operand(1)}) {
      for (; is_transpose(value->op); value = value->op->operand(0)) operands.insert(value);
      operands.insert(value);
    }
  }
  const auto outgrows = [&](const Value* result) {
    return !operands.contains(result) && result->type.elements() > kMostUnrolled * threads;
  };
  return !has_op(*function.body,
                 [&](Op* op) { return std::ranges::any_of(op->result_values(), outgrows); });
}

}  // namespace

void select_units(Function& function, const Config& config, const Target& target) {
  for (Op* dot : find_all(*function.body, OpKind::Dot)) widen_if_unsuited(dot, function, target);
  const auto those_that = [&](auto suit) {
    return find_all(*function.body,
                    [&](Op* op) { return op->is(OpKind::Dot) && suit(op, target); });
  };
  const auto take = [&](const std::vector<Op*>& dots, OpKind kind, int64_t threads) {
    if (dots.empty() || (kind == OpKind::Wgmma && !fits_registers(function, dots, threads)))
      return false;
    for (Op* dot : dots) dot->kind = kind;
    function.attributes.set("threads", threads);
    // Told that one block may have an SM to itself, the assembler is generous with registers.
    function.attributes.set("least_blocks", 1);
    return true;
  };
  // A dot that is left to the CUDA cores loses far more than the others would gain from wgmma.
  const bool warps_take_more = !those_that([](const Op* dot, const Target& on) {
                                  return suits_warps(dot, on) && !suits_wgmma(dot, on);
                                }).empty();
  if (const auto dots = those_that(suits_wgmma);
      !warps_take_more && take(dots, OpKind::Wgmma, threads_for_wgmma(function, dots, config))) {
    for (Op* wgmma : dots) {
      if (sums_apart(wgmma, function)) sum_apart(wgmma);
    }
    return;
  }
  if (const auto dots = those_that(suits_warps);
      take(dots, OpKind::WarpDot, threads_for_warps(function, dots, config, target))) {
    const bool by_rows = works_on_rows_of_dots(function);
    for (Op* dot : dots) {
      dot->attributes.set("run", choose_run(dot, comes_from_dot(dot->operand(0)), target));
      // A left operand from outside the loop may stay in registers, where a copy would cost more.
      if (!by_rows && dot->operand(0)->block() == dot->parent) dot->attributes.set("in_squares", 1);
    }
    return;
  }
  const int64_t threads = threads_for_tiles(function, config, target);
  function.attributes.set("threads", threads);
  if (threads == target.max_threads) function.attributes.set("least_blocks", 1);
}

}  // namespace tile
