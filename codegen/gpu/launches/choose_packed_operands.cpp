// Times are counted in the bytes that a device's memory would move in them.
#include <cmath>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/analysis/integers.h"
#include "codegen/analysis/sharing.h"
#include "codegen/gpu/launches/packable.h"
#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

constexpr double kLaunchBytes = 6e6;
constexpr double kOperationBytes = 0.1;  // Of one instruction on one element.
// Less is done with in a few trips, however it is read.
constexpr int64_t kLeastElements = 1 << 16;
// A computed workspace may take so many times the bytes that it is computed from.
constexpr double kMostGrowth = 16;
// What stands for each block size that the config has yet to give.
constexpr int64_t kUsualBlock = 128;

double real(int64_t number) { return static_cast<double>(number); }

int64_t usual_size(const Function& kernel, Dim dim) {
  if (!dim.is_axis()) return dim.size;
  const Attributes& facts = kernel.axes[dim.axis].attributes;
  if (!facts.has("of")) return facts.integer("size", kUsualBlock);
  int64_t size = facts.integer("times", 1);
  for (const int64_t factor : facts.ints("of"))
    size *= usual_size(kernel, Dim::of_axis(static_cast<int>(factor)));
  return ceil_div(size, facts.integer("over", 1));
}

Function with_usual_blocks(const Function& traced) {
  Function kernel = clone(traced);
  for (const Op* dot : find_all(*kernel.body, OpKind::Dot)) {
    const Shape& shape = dot->result()->type.shape;
    for (const Dim& batch : shape | std::views::take(shape.size() - 2)) {
      Attributes* facts = batch.is_axis() ? &kernel.axes[batch.axis].attributes : nullptr;
      if (facts && facts->has("slot")) facts->set("size", 1);
    }
  }
  for (Op* op : find_all(*kernel.body, OpKind::BlockSize)) {
    const Dim dim = Dim::of_axis(static_cast<int>(op->attributes.integer("axis")));
    replace_op(op, {Builder::before(op).integer(usual_size(kernel, dim), op->result()->dtype())});
  }
  return kernel;
}

// What a kernel loses on each element of a load that cannot fill a ring as it lies.
double loss_in_loading(BoxAccess box, bool transposes, const Target& target) {
  const int64_t bytes = bytes_of(box.tensor().dtype());
  // A copy of less than 4 bytes cannot run in the background, so each waits for memory.
  if (!contiguous_dim(box) || aligned_run(box, 4) * bytes < 4) return 12;
  const bool is_aligned = aligned_run(box, target.vector_bytes) * bytes == target.vector_bytes;
  return is_aligned && !transposes ? 0 : 1 + real(bytes) / 2;
}

class Chooser {
 public:
  Chooser(const Function& traced, const Op* launch, host::HostBuilder& host, const Target& target)
      : kernel_(with_usual_blocks(traced)),
        params_(kernel_.params()),
        launch_(launch),
        host_(host),
        target_(target),
        guesses_([this](const Value* value) { return in_middle_trip(value); }) {}

  void choose(Attributes& lists) {
    Ints copied;
    Ints computed;
    for (const int64_t number : ascending(2 * std::ssize(find_all(*kernel_.body, OpKind::Dot)))) {
      if (const auto box = as_packable(kernel_, number, true, target_);
          box && begins_aligned(*box)) {
        if (copy_pays(*box)) copied.push_back(number);
      } else if (const auto tile = as_packable(kernel_, number, false, target_);
                 tile && computing_pays(*tile, /*is_left=*/number % 2 == 0)) {
        computed.push_back(number);
      }
    }
    if (!copied.empty()) lists.set("copied_operands", copied);
    if (!computed.empty()) lists.set("computed_operands", computed);
  }

 private:
  // A copy aligns the rows, and not the places in them.
  bool begins_aligned(const Packable& operand) const {
    const BoxAccess box = operand.box();
    return is_multiple_of(box.origin(box.dims()[operand.inner]),
                          target_.vector_bytes / bytes_of(operand.dtype));
  }

  bool copy_pays(const Packable& operand) {
    const BoxAccess box = operand.box();
    const double loss = loss_in_loading(box, operand.transposes, target_);
    // A box that is loaded for another use all the same is soon transposed.
    const bool stays =
        Uses(*kernel_.body).of(box.value()).size() > 1 && loss_in_loading(box, false, target_) == 0;
    if ((loss == 0 || stays) && !operand.in_parts) return false;
    const Values sizes = Strided{argument_for(box.tensor().pointer())}.sizes();
    host::Symbol elements = 1;
    for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
      if (!operand.repeats_along(dim)) elements = elements * host::Symbol(host_, sizes[dim]);
    }
    // A plan serves other sizes too, and must not keep what suits a tiny call for a huge one.
    if (host_.program().generality() == Generality::Exact)
      (elements >= kLeastElements).specialize();
    double loaded = runs(box.op);
    for (int dim = 0; dim < box.rank(); ++dim) loaded *= std::max(size(box.count(dim)), 1.0);
    const double count = real(elements.hint().as_int());
    return pays(operand, loaded, loss, count, count * real(bytes_of(box.tensor().dtype())));
  }

  bool computing_pays(const Packable& operand, bool is_left) {
    const double lanes = elements_of(operand.tile);
    // A left operand of 16 bits need not be written to shared memory again.
    const int64_t bytes = bytes_of(operand.dtype);
    double loss = (is_left && bytes == 2 ? 0.5 : 1) + (operand.transposes ? real(bytes) / 2 : 0);
    for (const Value* input : inputs_of(operand.tile)) {
      if (!input->type.is_tile() || input->op->is(OpKind::Arrange, OpKind::Mask)) continue;
      const bool is_load = input->defined_by(OpKind::Load) && input->type.rank() > 1;
      loss += std::min(elements_of(input) / lanes, 1.0) *
              (is_load ? loss_in_loading({input->op}, false, target_) / 4 : kOperationBytes);
    }
    double count = lanes;
    double repeats = 1;
    for (const Value* index : operand.indices) count *= trips_of(index);
    for (const Value* index : operand.ignored) {
      if (definer_of(operand.tile)->is_within(definer_of(index))) repeats *= trips_of(index);
    }
    double read = 0;
    for (const Op* op : operand.reads) {
      const TensorOp tensor(op->operand(0));
      double bytes = real(bytes_of(tensor.dtype()));
      for (int dim = 0; dim < tensor.rank(); ++dim) bytes *= size(tensor.size(dim));
      read += bytes;
    }
    const double written = count * real(bytes);
    return repeats > 1 && written <= kMostGrowth * read &&
           pays(operand, count * repeats, loss, count, std::min(read, 4 * written));
  }

  // The workspace is written and read, and few programs are slow to do anything.
  bool pays(const Packable& operand, double loaded, double loss, double elements, double read) {
    constexpr double kLossInSplitting = 4;
    constexpr double kLeastTripsOfPart = 8;  // Of a loop that idle SMs share.
    const int64_t bytes = operand.in_parts ? kBytesOfFloatParts : bytes_of(operand.dtype);
    double programs = runs(grid_of(kernel_)->body().last());
    if (Op* loop = accumulating_loop(kernel_))
      programs *= std::max(trips_of(ForOp{loop}.index()) / kLeastTripsOfPart, 1.0);
    const double idle = real(target_.num_sms) / programs;
    return elements >= kLeastElements &&
           loaded * (loss + (operand.in_parts ? kLossInSplitting : 0)) * std::max(idle, 1.0) >=
               read + elements * real(2 * bytes) + kLaunchBytes;
  }

  Value* argument_for(const Value* param) const {
    return launch_->operand(std::ranges::find(params_, param->op) - params_.begin());
  }

  std::optional<int64_t> in_middle_trip(const Value* value) {
    if (value->defined_by(OpKind::Param)) return host_.hint(argument_for(value)).as_int();
    if (!is_loop_index(value)) return std::nullopt;
    const auto half = static_cast<int64_t>(std::max(trips_of(value) - 1, 0.0) / 2);
    if (definer_of(value)->is(OpKind::Grid)) return half;
    const ForOp loop{definer_of(value)};
    const auto begin = guesses_.of(loop.begin());
    return begin ? std::optional(*begin + half * guesses_.of(loop.step()).value_or(1)) : begin;
  }

  // What comes from memory counts as 1.
  double size(const Value* value) { return real(guesses_.of(value).value_or(1)); }

  double elements_of(const Value* tile) const {
    double elements = 1;
    for (const Dim& dim : tile->type.shape) {
      const int64_t most =
          dim.is_axis() ? kernel_.axes[dim.axis].attributes.integer("hint", INT32_MAX) : dim.size;
      elements *= real(std::min(usual_size(kernel_, dim), most));
    }
    return elements;
  }

  double trips_of(const Value* index) {
    Op* owner = definer_of(index);
    if (owner->is(OpKind::Grid)) return size(owner->operand(index->index()));
    const ForOp loop{owner};
    if (loop.is_while() || !guesses_.of(loop.begin()) || !guesses_.of(loop.end())) return 1;
    const double length = std::max(size(loop.end()) - size(loop.begin()), 0.0);
    return std::ceil(length / std::max(size(loop.step()), 1.0));
  }

  // How often the op runs in the whole grid. Nothing is counted on in a branch.
  double runs(const Op* op) {
    Op* around = op->parent->parent;
    if (!around || around->is(OpKind::If)) return 0;
    if (around->is(OpKind::For)) return runs(around) * trips_of(ForOp{around}.index());
    double programs = 1;
    for (const Value* count : around->operands) programs *= size(count);
    return programs;
  }

  Function kernel_;
  std::vector<Op*> params_;
  const Op* launch_;
  host::HostBuilder& host_;
  const Target& target_;
  Guesses guesses_;
};

}  // namespace

void choose_packed_operands(Program& program, const Target& target) {
  if (!target.has_async_copy || !target.language.empty()) return;
  host::HostBuilder host(program);
  std::vector<bool> is_chosen(program.kernels.size());  // A kernel's first launch decides.
  for (const Op* launch : find_all(*program.body, OpKind::Launch)) {
    const int64_t number = launch->attributes.integer("kernel");
    if (is_chosen.at(number)) continue;
    is_chosen[number] = true;
    Function& kernel = program.kernels[number];
    if (has_dots(*kernel.body)) Chooser(kernel, launch, host, target).choose(kernel.attributes);
  }
}

}  // namespace tile
