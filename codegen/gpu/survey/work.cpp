// Counts what the ops of one block ask of an SM, and what each warp must wait for.
#include <algorithm>
#include <bit>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/survey/survey.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

double real(int64_t number) { return static_cast<double>(number); }

struct Instructions {
  double plain = 0;
  double special = 0;
};

// For one element, roughly.
Instructions instructions_of(const Op* op, bool fast_math) {
  using enum OpKind;
  if (op->attributes.flag("mostly_idle")) return {0.25};
  const DType dtype = op->result()->dtype();
  const auto by_precision = [&](double fast, double exact) {
    const bool is_fast =
        fast_math || op->attributes.flag("approximate") || op->attributes.flag("flushes");
    return Instructions{is_fast ? fast : exact, 1};
  };
  switch (op->kind) {
    case Constant:
    case Iota:
    case Arrange:
    case Bitcast:
    case Neg:
    case Abs: return {};
    case Cast:
      if (is_float(dtype) != is_float(op->operand(0)->dtype())) return {1, 1};
      return {is_float8(dtype) ? 2 : is_narrow_float(dtype) ? 0.5 : 1};
    case Mask: return {2};
    case Exp2: return by_precision(1, 4);
    case Exp: return by_precision(2, 8);
    case Sqrt:
    case Rsqrt: return by_precision(3, 6);
    case Tanh: return by_precision(1, 18);
    case Div:
      if (is_float(dtype)) return by_precision(2, 9);
      [[fallthrough]];
    case Rem:
    case Mod:
    case FloorDiv:
      return {(is_constant(op->operand(1)) ? 3.0 : 20.0) * (bytes_of(dtype) == 8 ? 3 : 1)};
    case Log:
    case Log2:
    case Log1p:
    case Expm1:
    case Erf:
    case Sin:
    case Cos: return {24, 1};
    case Pow: return {60, 2};
    default: return {bytes_of(dtype) == 8 ? 2.0 : 1.0};
  }
}

class WorkCounter {
 public:
  WorkCounter(const RingTraffic& rings, const Footprints& footprints, const Function& function,
              const Target& target)
      : rings_(rings),
        footprints_(footprints),
        function_(function),
        target_(target),
        warps_(real(function.attributes.integer("threads") / target.warp_size)) {}

  Work count(const Block& block) && {
    const auto is_pending = [](const auto& value) { return value->type.kind == TypeKind::Pending; };
    running_ = std::ranges::count_if(block.arguments, is_pending);
    holds_two_slots_ = running_ > 0;
    for (const auto& op : block.ops) {
      const double before = work_.instructions;
      follow_loads(op.get());
      add(op.get());
      if (work_.instructions > before) work_.ops += 1;
      if (running_ > 0) work_.beside_dots += work_.instructions - before;
    }
    return work_;
  }

 private:
  // Loads that need nothing of each other, with no use between them, share one wait.
  void follow_loads(const Op* op) {
    double waits = 0;
    for (const Value* operand : op->operands) {
      if (!waits_.contains(operand)) continue;
      if (op->is(OpKind::Yield) && is_access(operand->op)) {
        lead_by(1);
      } else {
        waits = std::max(waits, waits_.at(operand));
        work_.awaited_bytes += std::exchange(on_their_way_[operand->op], 0);
      }
    }
    if (op->is(OpKind::Load, OpKind::Gather)) {
      waits_[op->result()] = std::max(waits, work_.loads) + 1;
    } else if (is_elementwise(op->kind) || op->is(OpKind::Arrange, OpKind::Mask)) {
      if (waits > 0) waits_[op->result()] = waits;
    } else {
      work_.loads = std::max(work_.loads, waits);
    }
  }

  void lead_by(int64_t runs) { work_.lead = work_.lead > 0 ? std::min(work_.lead, runs) : runs; }

  // Of all warps together, with one instruction for each.
  double elements(const Value* tile) const { return warps_ * real(registers_of(tile->type)); }

  void add(Op* op) {
    switch (op->kind) {
      case OpKind::Wgmma: return add_wgmma(op);
      case OpKind::WarpDot: return add_warp_dot(op);
      case OpKind::Dot: return add_plain_dot(op);
      case OpKind::Take: return add_take(rings_.at(op->operand(0)));
      case OpKind::Fill: return;
      case OpKind::Reduce: return add_reduce(op);
      case OpKind::Stage: return write_shared(op->operand(0));
      case OpKind::Barrier: work_.barriers += 1; return;
      case OpKind::Await:
        running_ = op->attributes.integer("leave");
        work_.dot_waits += running_ == 0 ? 1 : 0;
        return;
      case OpKind::Exchange:
        for (const Value* part : op->operands)
          work_.exchanged_bytes +=
              real(part->type.bytes() * (function_.attributes.integer("cluster") - 1));
        return;
      default: break;
    }
    if (is_access(op)) return add_access(op);
    if (op->results.empty() || !op->blocks.empty() || !op->result()->type.is_tile()) return;
    if (is_elementwise(op->kind) ||
        op->is(OpKind::Mask, OpKind::Arrange, OpKind::Iota, OpKind::Constant, OpKind::Pin)) {
      const Instructions each = instructions_of(op, function_.attributes.flag("fast_math"));
      work_.instructions += each.plain * elements(op->result());
      work_.specials += each.special * elements(op->result());
    } else {
      add_move(op);
    }
  }

  // With those that several warps compute alike.
  double products_of(const Op* dot) const {
    const Type& left = dot->operand(0)->type;
    return elements(dot->result()) *
           real(target_.warp_size * left.shape.back().size * bytes_of(left.dtype));
  }

  // Of shared memory, where one read of the right operand serves so many rows.
  double operand_bytes(const Op* dot, int64_t rows) const {
    const int64_t columns = extent_in_warp(dot->result()->type, 0, target_);
    const double left = dot->operand(0)->type.is_tile() ? 0 : 1 / real(columns);
    return products_of(dot) * (left + 1 / real(rows));
  }

  void add_wgmma(const Op* dot) {
    work_.wgmma += products_of(dot);
    work_.shared_passes += operand_bytes(dot, kWgmmaRows) / kBankBytes;
    work_.wgmma_starts += 1;
    ++running_;
  }

  void add_warp_dot(const Op* dot) {
    constexpr double kProductsOfInstruction = 16 * 8 * 32;
    const double bytes = operand_bytes(dot, extent_in_warp(dot->result()->type, 1, target_));
    // Exact f32 runs at a quarter of the rate that its bytes would give.
    const bool is_exact = dot->operand(0)->dtype() == DType::F32 && !is_tf32(dot);
    work_.warp_dots += products_of(dot) * (is_exact ? 4 : 1);
    work_.shared_passes += bytes / kBankBytes;
    work_.instructions += products_of(dot) / kProductsOfInstruction +
                          bytes / real(target_.vector_bytes * target_.warp_size);
  }

  void add_plain_dot(const Op* dot) {
    const Type& result = dot->result()->type;
    const auto own = [&](int dim) { return count_owned(result.layout.dims[dim], Owner::Register); };
    const int64_t sums = registers_of(result);
    const int64_t reads = sums / own(result.rank() - 1) + sums / own(result.rank() - 2);
    const double steps = warps_ * real(dot->operand(0)->type.shape.back().size);
    const int64_t each_read = is_narrow_float(dot->operand(0)->dtype()) ? 2 : 1;
    work_.instructions += steps * real(sums + reads * each_read);
    work_.shared_passes += steps * real(reads);
  }

  void add_take(const Traffic& fill) {
    const bool has_producer = function_.attributes.has("producer_threads");
    work_.cache_bytes += fill.sector_bytes;
    work_.cache_requests += fill.requests;
    (has_producer ? work_.copies : work_.instructions) += 2 * fill.instructions;
    // With no producer, a slot is filled only in the trip after its last use.
    const int64_t lead = fill.access.stages - (has_producer && !holds_two_slots_ ? 0 : 1);
    if (lead > 0 && (has_producer || fill.access.is_early)) return lead_by(lead);
    work_.awaited_bytes += fill.sector_bytes;
    if (!std::exchange(waits_for_fills_, true)) work_.loads += 1;
  }

  void add_access(Op* op) {
    const Traffic traffic = traffic_of(op, footprints_.of(op), function_, target_);
    work_.cache_bytes += on_their_way_[op] = traffic.sector_bytes;
    work_.cache_requests += traffic.requests;
    if (traffic.access.way == Schedule::Way::Tma) return write_shared(op->operand(1));
    work_.instructions += traffic.instructions * (is_box_access(op) ? 2 : 5);
    work_.shared_passes += traffic.passes;
  }

  void add_reduce(const Op* op) {
    int64_t steps = 0;
    for (const Digit& digit : op->operand(0)->type.layout.dims[op->attributes.integer("dim")]) {
      if (digit.owner == Owner::Thread && !op->attributes.flag("in_threads"))
        steps += std::countr_zero<uint64_t>(part_within_warp(digit, target_.warp_size).size);
    }
    const double shuffles = real(steps) * elements(op->result());
    work_.instructions += elements(op->operand(0)) + 2 * shuffles;
    work_.shared_passes += shuffles;
    work_.shuffles += real(steps);
    if (!op->attributes.has("offset")) return;
    const double parts = elements(op->result()) *
                         real(warps_along(op->operand(0)->type.layout,
                                          op->attributes.integer("dim"), target_.warp_size));
    work_.instructions += 2 * parts;
    work_.shared_passes += parts;
    work_.barriers += 1;
  }

  void write_shared(const Value* tile) {
    const double words = elements(tile) * real(bytes_of(tile->dtype())) / 4;
    work_.instructions += words;
    work_.shared_passes += words;
  }

  // A conversion, a pick or a scan goes element by element.
  void add_move(const Op* op) {
    if (op->operands.empty() || op->is(OpKind::Deal)) return;
    const auto is_own = [](int64_t partner) { return partner == 0; };
    if (op->attributes.has("partners") &&
        std::ranges::all_of(op->attributes.ints("partners"), is_own))
      return;
    if (reads_ring(op)) return write_shared(op->result());
    if (op->attributes.has("offset")) {
      write_shared(op->operand(0));
      work_.barriers += 1;
    }
    work_.instructions += elements(op->result()) * (op->is(OpKind::Convert) ? 1 : 4);
    work_.shared_passes += elements(op->result());
  }

  const RingTraffic& rings_;
  const Footprints& footprints_;
  const Function& function_;
  const Target& target_;
  double warps_;
  Work work_;
  int64_t running_ = 0;                                 // Dots.
  std::unordered_map<const Op*, double> on_their_way_;  // Bytes.
  bool holds_two_slots_ = false;
  bool waits_for_fills_ = false;
  std::unordered_map<const Value*, double> waits_;  // After how many it has come.
};

}  // namespace

int64_t extent_in_warp(const Type& tile, int from_last, const Target& target) {
  const int dim = tile.rank() - 1 - from_last;
  return tile.size(dim) / warps_along(tile.layout, dim, target.warp_size);
}

Work work_of(const Block& block, const RingTraffic& rings, const Footprints& footprints,
             const Function& function, const Target& target) {
  return WorkCounter(rings, footprints, function, target).count(block);
}

}  // namespace tile
