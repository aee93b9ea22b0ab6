#include "codegen/analysis/guesses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// Of a loop, a grid or a tensor of which nothing is known, such as the heads of `hl.grid`.
constexpr int64_t kUnknownCount = 8;
constexpr int64_t kUnknownReach = 1024;  // Back from a known place, as of a sliding window.
constexpr int64_t kSamples = 64;

bool keeps_first_lane(const Op* op) {
  return op->is(OpKind::Arrange, OpKind::Mask, OpKind::Convert, OpKind::Pin);
}

std::vector<Op*> reads_behind(const Value* value) {
  std::vector<Op*> reads;
  for (const Value* input : inputs_of(value)) {
    if (input->op && is_access(input->op)) reads.push_back(input->op);
  }
  return reads;
}

class Guesser {
 public:
  explicit Guesser(Function& function) : function_(function) {}

  Ints lengths;  // For lengths_by_data.

  bool run() {
    lengths.resize(function_.axes.size());
    const bool is_grid_known = assume_grid();
    const std::vector<Op*> loops = find_all(*function_.body, OpKind::For);
    for (Op* loop : loops) {
      if (loop->attributes.has("axis") && loads_behind({loop}).empty()) assume_length({loop}, {});
    }
    for (Op* access : find_all(*function_.body, is_box_access)) assume_sizes({access});
    for (Op* loop : loops) assume_length({loop}, length_by_accesses({loop}));
    for (Op* access : find_all(*function_.body, is_access)) assume_other_sizes(access);
    return is_grid_known;
  }

 private:
  int64_t size_of(int64_t axis) const { return function_.axes[axis].attributes.integer("size", 1); }
  int64_t hint_of(int64_t axis) const {
    return function_.axes[axis].attributes.integer("hint", size_of(axis));
  }

  Guesses guesses(Guesses::Given given = {}) const {
    return guesses_for_first_program(function_, std::move(given));
  }

  // The first count with no axis stands for them all.
  bool assume_grid() {
    std::optional<int64_t> untiled;
    for (const Axis& axis : function_.axes) {
      if (axis.attributes.flag("counts_programs")) untiled = axis.attributes.integer("hint");
    }
    bool is_known = true;
    const Op* grid = grid_of(function_);
    for (size_t i = 0; i < grid->operands.size(); ++i) {
      const int64_t axis = grid->attributes.has("axes") ? grid->attributes.ints("axes")[i] : -1;
      if (axis >= 0) assume(grid->operand(i), ceil_div(hint_of(axis), size_of(axis)));
      if (guesses().of(grid->operand(i))) continue;
      assume(grid->operand(i), untiled.value_or(kUnknownCount));
      is_known &= untiled.has_value();
      if (untiled) untiled = 1;
    }
    return is_known;
  }

  // Solves for what is unknown in the value. Of two unknown terms, the offset is taken for 0.
  void assume(Value* value, int64_t wanted) {
    Op* op = value->op;
    if (!op || op->is(OpKind::For) || guesses().of(value)) return;
    if (op->is(OpKind::If)) return assume(yielded_for(value), wanted);
    if (keeps_first_lane(op)) return assume(op->operand(0), wanted);
    if (!is_elementwise(op->kind)) return op->attributes.set("guess", wanted);
    const auto other = [&](size_t i, int64_t otherwise) {
      assume(op->operand(i), otherwise);
      return guesses().of(op->operand(i)).value_or(otherwise);
    };
    const size_t last = guesses().of(op->operands.back()) ? 0 : op->operands.size() - 1;
    switch (op->kind) {
      case OpKind::Add: return assume(op->operand(last), wanted - other(1 - last, 0));
      case OpKind::Select: return assume(op->operand(1), wanted);
      case OpKind::Sub:
        if (guesses().of(op->operand(0))) return assume(op->operand(1), kUnknownReach);
        return assume(op->operand(0), wanted + other(1, 0));
      case OpKind::Mul:
        if (other(1 - last, 1) == 0) return;
        return assume(op->operand(last), wanted / std::max<int64_t>(other(1 - last, 1), 1));
      case OpKind::Div:
      case OpKind::FloorDiv: return assume(op->operand(0), wanted * other(1, 1));
      default:
        for (Value* operand : op->operands | std::views::reverse) assume(operand, wanted);
    }
  }

  void assume_length(ForOp loop, std::optional<int64_t> length) {
    const int64_t axis = loop.op->attributes.integer("axis", -1);
    if (axis >= 0 && length) function_.axes[axis].attributes.set("hint", lengths[axis] = *length);
    assume(loop.step(), 1);
    assume(loop.begin(), 0);
    Guesses known = guesses();
    // A range that begins elsewhere in each program is a share of something, such as a group of
    // heads.
    const int64_t trips = is_constant(loop.begin()) ? kUnknownCount : 2;
    const int64_t usual = axis >= 0 ? hint_of(axis) : trips * known.of(loop.step()).value_or(1);
    assume(loop.end(), known.of(loop.begin()).value_or(0) + length.value_or(usual));
  }

  void assume_sizes(BoxAccess box) {
    const Shape& shape = box.value()->type.shape;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i].is_axis() && box.dims()[i] >= 0)
        assume(box.tensor().size(box.dims()[i]), hint_of(shape[i].axis));
    }
  }

  // A tensor ends where the last trip of the last program reads it.
  void assume_other_sizes(Op* access) {
    const TensorOp tensor(access->operand(0));
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      if (guesses().of(tensor.size(dim))) continue;
      Guesses last = guesses([&](const Value* value) -> std::optional<int64_t> {
        if (!is_loop_index(value)) return std::nullopt;
        const Op* loop = definer_of(value);
        const auto end = last.of(loop->operand(loop->is(OpKind::For) ? 1 : value->index()));
        return end.value_or(1) - 1;
      });
      assume(tensor.size(dim), last.of(index_of(access, dim)).value_or(kUnknownCount - 1) + 1);
    }
  }

  static const Value* index_of(Op* access, int dim) {
    return is_box_access(access) ? BoxAccess{access}.origin(dim) : IndexedAccess{access}.index(dim);
  }

  static std::vector<Op*> loads_behind(ForOp loop) { return reads_behind(loop.end()); }

  int64_t elements_of(TensorOp tensor) const {
    int64_t product = 1;
    for (int dim = 0; dim < tensor.rank(); ++dim)
      product *= guesses().of(tensor.size(dim)).value_or(kUnknownCount);
    return product;
  }

  // A loop with no hint is no longer than what it indexes. Where an index also begins at an
  // entry of the table that gives the end, that table's segments share the tensor.
  std::optional<int64_t> length_by_accesses(ForOp loop) const {
    constexpr int64_t kFar = 1 << 12;
    const auto tables = mapped(loads_behind(loop), [](const Op* op) { return op->operand(0); });
    const auto at = [&](const Value* index, int64_t place) {
      return guesses([&](const Value* value) -> std::optional<int64_t> {
               if (value == loop.index()) return place;
               const bool is_bound = value->op && is_access(value->op);
               if (is_bound && contains(tables, value->op->operand(0))) return 0;
               return std::nullopt;
             })
          .of(index);
    };
    std::optional<int64_t> least;
    if (tables.empty() && (loop.op->attributes.has("axis") || guesses().of(loop.end())))
      return least;
    for (Op* op : find_all(loop.op->body(), is_access)) {
      const TensorOp tensor(op->operand(0));
      for (int dim = 0; dim < tensor.rank(); ++dim) {
        const Value* index = index_of(op, dim);
        const auto near = at(index, 0);
        const auto far = at(index, kFar);
        const auto size = guesses().of(tensor.size(dim));
        if (!near || !far || !size || *far <= *near) continue;
        int64_t segments = 0;
        for (const Value* start : {index, static_cast<const Value*>(loop.begin())}) {
          for (const Op* read : reads_behind(start)) {
            if (contains(tables, read->operand(0)))
              segments = std::max(segments, elements_of(TensorOp(read->operand(0))) - 1);
          }
        }
        const int64_t most = *size * kFar / (*far - *near);
        const int64_t own = segments > 0 ? most / segments : tables.empty() ? most : most * 3 / 4;
        const int64_t usual = std::max<int64_t>(own, 1);
        least = std::min(least.value_or(usual), usual);
      }
    }
    return least;
  }

  Function& function_;
};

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

bool guess_unknowns(Function& traced) { return Guesser(traced).run(); }

Ints lengths_by_data(const Function& traced) {
  const auto ends_by_data = [](Op* op) {
    return op->is(OpKind::For) && !reads_behind(ForOp{op}.end()).empty();
  };
  // A jagged tile is as long as its longest row, and not as the average one.
  const auto is_jagged = [](Op* op) {
    const auto is_longest = [](const Value* value) { return value->defined_by(OpKind::Reduce); };
    return op->is(OpKind::For) && std::ranges::any_of(inputs_of(ForOp{op}.end()), is_longest);
  };
  if (!has_op(*traced.body, ends_by_data) || has_op(*traced.body, is_jagged))
    return Ints(traced.axes.size());
  Function copy = clone(traced);
  Guesser guesser(copy);
  guesser.run();
  return guesser.lengths;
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
