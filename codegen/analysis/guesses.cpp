#include "codegen/analysis/guesses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"

namespace tile {
namespace {

constexpr int64_t kSamples = 64;

// Each sample follows one path through the loops, with indices that are spread evenly.
class RunCounter {
 public:
  RunCounter(const Op* grid, int64_t count) : grid_(grid), count_(count) {
    const auto counts_blocks = [](const Value* x) { return x->defined_by(OpKind::BlockCount); };
    dealt_ = find_all(grid->body(), [&](Op* op) {
      return op->is(OpKind::For) && std::ranges::any_of(inputs_of(ForOp{op}.step()), counts_blocks);
    });
  }

  std::unordered_map<const Block*, double> count() && {
    for (; sample_ < (varies_ ? kSamples : 1); ++sample_) {
      indices_ = {{grid_->body().argument(0), spread_below(count_)}};
      Guesses guesses([&](const Value* value) { return given(value); }, /*drops_limits=*/true);
      visit(grid_->body(), 1, guesses);
    }
    for (auto& [block, runs] : runs_) runs /= static_cast<double>(sample_);
    return std::move(runs_);
  }

 private:
  std::optional<int64_t> given(const Value* value) {
    if (value->defined_by(OpKind::BlockCount)) return count_;
    if (value->op && is_access(value->op) && value->op->attributes.has("guess")) {
      // Lengths that are data differ, and are seldom whole tiles.
      varies_ = true;
      const int64_t share = kSamples + sample_ * 27 % kSamples;
      return value->op->attributes.integer("guess") * share * 2 / (3 * kSamples);
    }
    if (!indices_.contains(value)) return std::nullopt;
    varies_ = true;
    return indices_.at(value);
  }

  // A stride near the golden section, which has no factor of `count`, suits every digit.
  int64_t spread_below(int64_t count) const {
    count = std::clamp<int64_t>(count, 1, INT32_MAX);
    int64_t stride = count * 618 / 1000;
    while (std::gcd(stride, count) != 1) ++stride;
    return sample_ * stride % count;
  }

  double enter(ForOp loop, Guesses& guesses) {
    const bool is_dealt = contains(dealt_, loop.op);
    const auto begin = is_dealt ? 0 : guesses.of(loop.begin());
    const auto end = guesses.of(loop.end());
    const auto step = guesses.of(loop.step());
    if (!begin || !end || !step || *step <= 0) return kUnknownCount;
    int64_t trips = std::max<int64_t>(ceil_div(*end - *begin, *step), 0);
    if (loop.is_while()) trips = std::min(trips, kUnknownCount);
    indices_[loop.index()] = is_dealt ? spread_below(*end) : *begin + *step * spread_below(trips);
    if (!is_dealt) return static_cast<double>(trips);
    // The turns of an inner loop go on from one trip of the outer one to the next.
    const int64_t tasks = std::max<int64_t>(*end, 0);
    if (is_in_loop(loop.op)) return static_cast<double>(tasks) / static_cast<double>(*step);
    return trips_to_deal(tasks, *step);
  }

  void visit(const Block& block, double runs, Guesses& guesses) {
    runs_[&block] += runs;
    for (const auto& op : block.ops) {
      if (op->is(OpKind::For)) {
        visit(op->body(), runs * enter({op.get()}, guesses), guesses);
      } else if (op->is(OpKind::If)) {
        const auto test = guesses.of(op->operand(0));
        const double share = !test ? 0.5 : *test != 0 ? 1 : 0;
        visit(op->body(0), runs * share, guesses);
        visit(op->body(1), runs * (1 - share), guesses);
      } else {
        for (const auto& inner : op->blocks) visit(*inner, runs, guesses);
      }
    }
  }

  const Op* grid_;
  int64_t count_;
  std::vector<Op*> dealt_;  // The loops whose trips blocks take in turn.
  int64_t sample_ = 0;
  bool varies_ = false;
  std::unordered_map<const Value*, int64_t> indices_;
  std::unordered_map<const Block*, double> runs_;
};

}  // namespace

bool keeps_first_lane(const Op* op) {
  return op->is(OpKind::Arrange, OpKind::Mask, OpKind::Convert, OpKind::Pin) ||
         (op->is(OpKind::Reduce) && combine_of(op) == OpKind::Max);
}

std::optional<int64_t> Guesses::of(const Value* value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  std::optional<int64_t> number = given_ ? given_(value) : std::nullopt;
  if (!number) number = look_into(value);
  return known_[value] = number;
}

std::optional<int64_t> Guesses::look_into(const Value* value) {
  const Op* op = definer_of(value);
  if (is_float(value->dtype())) return std::nullopt;
  if (is_loop_index(value)) return op->is(OpKind::For) ? of(op->operand(0)) : std::nullopt;
  if (op->is(OpKind::For)) return of(direct_sources(value)[0]);
  if (op->is(OpKind::If)) return of(yielded_for(value, of(op->operand(0)) == 0 ? 1 : 0));
  if (op->attributes.has("guess")) return op->attributes.integer("guess");
  if (op->is(OpKind::Iota)) return 0;
  if (op->is(OpKind::Select)) return of(op->operand(of(op->operand(0)) == 0 ? 2 : 1));
  for (size_t i = 0; i < 2 && drops_limits_ && op->is(OpKind::Min, OpKind::Max); ++i) {
    if (!of(op->operand(i))) return of(op->operand(1 - i));
  }
  if (op->is(OpKind::Reduce) && keeps_first_lane(op) && of(op->operand(0))) {
    // The more lengths there are, the longer is the longest.
    const Dim& dim = op->operand(0)->type.shape[op->attributes.integer("dim")];
    const double doublings = dim.is_axis() ? 0 : std::log2(dim.size);
    return std::llround(static_cast<double>(of(op->operand(0)).value_or(0)) * (1 + doublings / 3));
  }
  if (keeps_first_lane(op)) return of(op->operand(0));
  if (!is_elementwise(op->kind) || op->is(OpKind::Bitcast)) return constant_int(value);
  std::array<Scalar, 3> operands;
  for (size_t i = 0; i < op->operands.size(); ++i) {
    const auto number = of(op->operand(i));
    if (!number) return std::nullopt;
    operands.at(i) = Scalar::of_int(*number);
  }
  return evaluate(op->kind, op->operands.back()->dtype(), value->dtype(),
                  std::span(operands).first(op->operands.size()))
      .as_int();
}

Guesses guesses_for_first_program(const Function& traced, Guesses::Given given) {
  return Guesses([&traced, given = std::move(given)](const Value* value) -> std::optional<int64_t> {
    if (const auto answer = given ? given(value) : std::nullopt) return answer;
    if (const Op* size = value->defined_by(OpKind::BlockSize))
      return traced.axes[size->attributes.integer("axis")].attributes.integer("size", 1);
    const bool is_of_grid = !value->op && definer_of(value)->is(OpKind::Grid);
    return is_of_grid ? std::optional<int64_t>(0) : std::nullopt;
  });
}

double trips_to_deal(int64_t tasks, int64_t workers) {
  const double trips = static_cast<double>(tasks) / static_cast<double>(workers);
  return trips > 8 ? trips + 0.5 : std::ceil(trips);
}

std::unordered_map<const Block*, double> count_runs(const Op* grid, int64_t count) {
  return RunCounter(grid, count).count();
}

}  // namespace tile
