// Times are counted in the bytes that a device's memory would move in them.
#include <cmath>
#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/gpu/schedule/dots/operand_views.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

constexpr double kLaunchBytes = 6e6;
// A smaller tensor is done with in a few trips, however it is read.
constexpr int64_t kLeastElements = 1 << 16;
// What stands for each block size that the config has yet to give.
constexpr int64_t kUsualBlock = 128;

bool have_one_box(BoxAccess a, BoxAccess b) {
  const auto same = [](const Value* x, const Value* y) {
    return x == y || (constant_int(x) && constant_int(x) == constant_int(y));
  };
  const auto sizes = [](TensorOp x) { return std::span(x.op->operands).subspan(1, x.rank()); };
  const auto place = [](BoxAccess x) { return std::span(x.op->operands).subspan(1); };
  return a.dims() == b.dims() && std::ranges::equal(sizes(a.tensor()), sizes(b.tensor()), same) &&
         std::ranges::equal(place(a), place(b), same);
}

// Follows an elementwise function of loads and constants.
class LoadFinder {
 public:
  std::vector<Op*> loads;

  // What the tile is where its loads give 0; nothing if it is no such function.
  std::optional<Scalar> visit(const Value* tile) {
    const auto [entry, is_new] = seen_.try_emplace(tile);
    if (is_new && tile->op) entry->second = visit_op(tile->op);
    return entry->second;
  }

 private:
  std::optional<Scalar> visit_op(Op* op) {
    if (op->is(OpKind::Constant)) return value_of(op);
    if (op->is(OpKind::Load) && op->result()->type.is_tile()) {
      loads.push_back(op);
      return have_one_box({op}, {loads[0]}) ? std::optional(Scalar{}) : std::nullopt;
    }
    if (!is_elementwise(op->kind) || op->is(OpKind::Bitcast)) return std::nullopt;
    std::vector<Scalar> operands;
    for (const Value* operand : op->operands) {
      const std::optional<Scalar> known = visit(operand);
      if (!known) return std::nullopt;
      operands.push_back(*known);
    }
    return evaluate(op->kind, op->operands.back()->dtype(), op->result()->dtype(), operands);
  }

  std::unordered_map<const Value*, std::optional<Scalar>> seen_;
};

// Which dimension of the tile beneath an operand's views this one of the operand is.
int64_t dim_beneath_views(const Value* operand, int64_t dim) {
  const Op* op = operand->op;
  if (!is_view(op)) return dim;
  return dim_beneath_views(op->operand(0),
                           is_transpose(op) ? op->attributes.ints("dims")[dim] : dim);
}

// The integers of a kernel in the traced call, half way through each of its loops.
class TypicalTrip {
 public:
  TypicalTrip(const Function& kernel, const Op* launch, const host::HostBuilder& host) {
    const std::vector<Op*> params = kernel.params();
    for (size_t i = 0; i < params.size(); ++i) {
      if (!is_tensor(launch->operand(i)))
        known_[params[i]->result()] = host.hint(launch->operand(i));
    }
  }

  // What comes from memory counts as 1.
  double size(const Value* value) {
    return static_cast<double>(of(value).value_or(Scalar{1}).bits);
  }

  double programs(const Op* grid) {
    double count = 1;
    for (const Value* each : grid->operands) count *= size(each);
    return count;
  }

  // How often the op runs in the whole grid. Nothing is counted on in a branch.
  double runs(const Op* op) {
    Op* around = op->parent->parent;
    if (!around || around->is(OpKind::If)) return 0;
    if (around->is(OpKind::Grid)) return programs(around);
    const ForOp loop{around};
    const bool is_known = !loop.is_while() && of(loop.begin()) && of(loop.end());
    const double trips = std::ceil((size(loop.end()) - size(loop.begin())) / size(loop.step()));
    return runs(around) * (is_known ? std::max(trips, 0.0) : 1);
  }

 private:
  std::optional<Scalar> of(const Value* value) {
    const auto [entry, is_new] = known_.try_emplace(value);
    if (is_new) entry->second = value->op ? of_result(value->op) : of_argument(value);
    return entry->second;
  }

  std::optional<Scalar> of_argument(const Value* value) {
    Op* owner = definer_of(value);
    if (!is_loop_index(value)) return std::nullopt;
    const auto whole = [&](const Value* x) { return static_cast<int64_t>(size(x)); };
    if (owner->is(OpKind::Grid)) return Scalar{(whole(owner->operand(value->index())) - 1) / 2};
    const ForOp loop{owner};
    if (!of(loop.begin()) || !of(loop.end())) return std::nullopt;
    const int64_t step = std::max<int64_t>(whole(loop.step()), 1);
    const int64_t half = (whole(loop.end()) / 2 - whole(loop.begin()) / 2 - 1) / step * step;
    return Scalar{whole(loop.begin()) + std::max<int64_t>(half, 0)};
  }

  std::optional<Scalar> of_result(const Op* op) {
    if (op->is(OpKind::Constant)) return value_of(op);
    if (!is_elementwise(op->kind) || op->is(OpKind::Bitcast)) return std::nullopt;
    std::vector<Scalar> operands;
    for (const Value* operand : op->operands) {
      if (!of(operand)) return std::nullopt;
      operands.push_back(*of(operand));
    }
    return evaluate(op->kind, op->operands.back()->dtype(), op->result()->dtype(), operands);
  }

  std::map<const Value*, std::optional<Scalar>> known_;
};

// What a kernel loses on each element that it loads, if the operand is not packed.
double loss_for_each(const PackableOperand& operand, size_t side, const Target& target) {
  double loss = operand.in_parts ? 4 : 0;
  // A left operand need not be written to shared memory again.
  if (!operand.tile->defined_by(OpKind::Load)) loss += side == 0 ? 0.5 : 1;
  for (Op* load : operand.loads) {
    const BoxAccess box{load};
    const int64_t bytes = bytes_of(box.tensor().dtype());
    // A copy of less than 4 bytes cannot run in the background, so each waits for memory.
    if (!contiguous_dim(box) || aligned_run(box, 4) * bytes < 4) {
      loss += 12;
    } else if (aligned_run(box, target.vector_bytes) * bytes < target.vector_bytes ||
               !box.tensor().is_contiguous(operand.inner)) {
      loss += 1 + static_cast<double>(bytes) / 2;
    }
  }
  return loss;
}

Function with_usual_blocks(const Function& traced) {
  Function kernel = clone(traced);
  for (Op* op : find_all(*kernel.body, OpKind::BlockSize))
    replace_op(op, {Builder::before(op).integer(kUsualBlock, op->result()->dtype())});
  return kernel;
}

class Chooser {
 public:
  Chooser(const Function& kernel, const Op* launch, host::HostBuilder& host, const Target& target)
      : kernel_(kernel),
        launch_(launch),
        host_(host),
        target_(target),
        trip_(kernel, launch, host) {}

  Ints choose() {
    Ints chosen;
    const std::vector<Op*> dots = find_all(*kernel_.body, OpKind::Dot);
    for (size_t place = 0; place < 2 * dots.size(); ++place) {
      const auto operand = as_packable(kernel_, dots[place / 2], place % 2, target_);
      if (operand && pays(*operand, place % 2)) chosen.push_back(static_cast<int64_t>(place));
    }
    return chosen;
  }

 private:
  bool pays(const PackableOperand& operand, size_t side) {
    const double loss = loss_for_each(operand, side, target_);
    if (loss == 0) return false;
    const host::Symbol elements = elements_of(operand);
    // A plan serves other sizes too, and must not keep what suits a tiny call for a huge one.
    const host::Symbol is_large = elements >= kLeastElements;
    const bool may_guard = host_.program().generality() == Generality::Exact;
    if (may_guard ? !is_large : is_large.hint().bits == 0) return false;

    const BoxAccess box = operand.box();
    double loaded = trip_.runs(box.op);
    for (int dim = 0; dim < box.rank(); ++dim) loaded *= std::max(trip_.size(box.count(dim)), 1.0);
    // The workspace is written and read, and few programs are slow to do anything.
    int64_t moved = 2 * (operand.in_parts ? kBytesOfFloatParts : bytes_of(operand.tile->dtype()));
    for (const Op* load : operand.loads) moved += bytes_of(load->result()->dtype());
    const double idle = static_cast<double>(target_.num_sms) / trip_.programs(grid_of(kernel_));
    return loaded * loss * std::max(idle, 1.0) >=
           static_cast<double>(elements.hint().bits) * static_cast<double>(moved) + kLaunchBytes;
  }

  host::Symbol elements_of(const PackableOperand& operand) const {
    const std::vector<Op*> params = kernel_.params();
    const auto place = std::ranges::find(params, operand.box().tensor().pointer()->op);
    const Values sizes = Strided{launch_->operand(place - params.begin())}.sizes();
    host::Symbol elements = 1;
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      if (!operand.repeats_along(dim)) elements = elements * host::Symbol(host_, sizes[dim]);
    }
    return elements;
  }

  const Function& kernel_;
  const Op* launch_;
  host::HostBuilder& host_;
  const Target& target_;
  TypicalTrip trip_;
};

}  // namespace

bool PackableOperand::repeats_along(int64_t dim) const {
  return !contains(box().dims(), dim) && std::ranges::all_of(loads, [&](Op* load) {
    const TensorOp tensor = BoxAccess{load}.tensor();
    return constant_int(tensor.stride(dim)) == 0 || constant_int(tensor.size(dim)) == 1;
  });
}

std::optional<PackableOperand> as_packable(const Function& function, Op* dot, size_t side,
                                           const Target& target) {
  const Values narrow = narrow_operands(dot, target);
  Value* tile = narrow.empty() ? beneath_views(dot->operand(side)) : narrow[side];
  const bool in_parts = narrow.empty() && splits_operands(dot, target);
  if (!in_parts && !is_float8(tile->dtype()) && !warps_take_inputs(dot, target) && narrow.empty())
    return std::nullopt;

  // Lanes that are masked off, or outside the tensor, load as 0 from the workspace too.
  LoadFinder finder;
  if (finder.visit(tile) != Scalar{} || finder.loads.empty()) return std::nullopt;
  const Effects effects(*function.body);
  const auto may_change = [&](Op* load) {
    return !effects.never_changes(BoxAccess{load}.tensor());
  };
  const BoxAccess box{finder.loads[0]};
  if (std::ranges::any_of(finder.loads, may_change) || contains(box.dims(), -1) ||
      function.attributes.flag("follows_addresses")) {
    return std::nullopt;
  }

  const int64_t last = tile->type.rank() - 1;
  const int64_t depth = dim_beneath_views(dot->operand(side), side == 0 ? last : last - 1);
  const int64_t outer = dim_beneath_views(dot->operand(side), side == 0 ? last - 1 : last);
  if (box.dims()[depth] == box.dims()[outer]) return std::nullopt;
  const bool stays = contiguous_dim(box) == outer &&
                     loads_either_way(in_parts ? DType::BF16 : tile->dtype(), target);
  return PackableOperand{tile, finder.loads, box.dims()[stays ? outer : depth], in_parts};
}

void choose_packed_operands(Program& program, const Target& target) {
  if (!target.has_async_copy || !target.language.empty()) return;
  host::HostBuilder host(program);
  for (const Op* launch : find_all(*program.body, OpKind::Launch)) {
    Function& kernel = program.kernels.at(launch->attributes.integer("kernel"));
    if (!has_dots(*kernel.body)) continue;
    const Function usual = with_usual_blocks(kernel);
    if (const Ints chosen = Chooser(usual, launch, host, target).choose(); !chosen.empty())
      kernel.attributes.set("packed_operands", chosen);
  }
}

}  // namespace tile
