// Solves for the params and loads that decide loops, from hints and from the sizes of tensors.
#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/guesses.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

constexpr int64_t kUnknownReach = 1024;  // Back from a known place, as of a sliding window.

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
      if (loop->attributes.has("axis") && !loop->attributes.flag("is_part") &&
          loads_behind({loop}).empty())
        assume_length({loop}, {});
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

}  // namespace tile
