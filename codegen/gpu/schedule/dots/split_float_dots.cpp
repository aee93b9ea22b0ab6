// Puts dots of f32 on matrix units that multiply only narrower floats exactly. Each operand is cut
// into a high, a middle and a low part (float_parts.h). Of their nine products, six reach the
// result's 24 bits. A unit truncates its sums, so they start from 0, the least first, and their
// total is added outside it:
//
//   t = dot(a.low, b.high, 0);  t = dot(a.high, b.low, t);  t = dot(a.middle, b.middle, t)
//   t = dot(a.middle, b.high, t / scale);  t = dot(a.high, b.middle, t)
//   acc + dot(a.high, b.high, t / scale)
//
// Operands that were only widened, as in `x.float() @ y.float()`, need one product.
#include <map>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/dots/float_parts.h"
#include "codegen/gpu/schedule/dots/operand_views.h"
#include "codegen/ir/notes.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

void add_to_accumulator(Op* dot, Value* product) {
  Value* acc = dot->operand(2);
  replace_op(dot, {constant_number(acc) == 0.0 ? product : Builder::before(dot).add(acc, product)});
}

void narrow_if_widened(Op* dot, const Target& target) {
  const Values sources = narrow_operands(dot, target);
  if (sources.empty()) return;
  const bool is_exact = !is_tf32(dot);
  for (const size_t i : {0, 1}) dot->operands[i] = with_source(dot->operand(i), sources[i]);
  dot->attributes.erase("precision");
  if (!is_exact) return;
  Builder builder = Builder::before(dot);
  const Type& type = dot->result()->type;
  const Values operands{dot->operand(0), dot->operand(1), builder.constant({}, type)};
  add_to_accumulator(dot, builder.value(OpKind::Dot, operands, type, dot->attributes));
}

// Parts take more shared memory than a config that fits without them may have left.
bool parts_fit(const std::vector<Op*>& dots, const Target& target) {
  std::map<const Block*, ValueSet> shared;
  for (const Op* dot : dots) {
    if (!comes_from_dot(dot->operand(0)))
      shared[dot->parent].insert(beneath_views(dot->operand(0)));
    shared[dot->parent].insert(beneath_views(dot->operand(1)));
  }
  return std::ranges::all_of(shared, [&](const auto& in_block) {
    int64_t elements = 0;
    for (const Value* operand : in_block.second) elements += operand->type.elements();
    return elements * kBytesOfFloatParts <= target.shared_bytes * 7 / 8;
  });
}

class Splitter {
 public:
  explicit Splitter(const Function& function) : scale_(scale_of_parts(function)) {}

  void split(Op* dot) {
    const FloatParts a = parts_of(dot->operand(0));
    const FloatParts b = parts_of(dot->operand(1));
    dot->attributes.erase("precision");
    Builder builder = Builder::before(dot);
    const Type& type = dot->result()->type;
    Value* sum = builder.constant({}, type);
    // The places of two parts add up to the level of their product.
    for (int level = 2; level >= 0; --level) {
      if (level < 2 && scale_ != 1) sum = builder.mul(sum, builder.real(1 / scale_));
      for (int i = level; i >= 0; --i) {
        sum = builder.value(OpKind::Dot, {a[i], b[level - i], sum}, type, dot->attributes);
      }
    }
    add_to_accumulator(dot, sum);
  }

 private:
  // Each is made once, and as early as it can be. What was computed is masked before it is cut.
  FloatParts parts_of(Value* tile) {
    if (const auto found = known_.find(tile); found != known_.end()) return found->second;
    std::optional<FloatParts> parts = joined_parts(tile);
    Builder builder = Builder::after(tile);
    const Op* op = tile->op;
    if (is_transpose(op) || (is_view(op) && joined_parts(beneath_views(tile)))) {
      parts = parts_of(op->operand(0));
      for (Value*& part : *parts) part = view_like(builder, op, part);
    }
    return known_[tile] = parts ? *parts : split_into_parts(builder, tile, scale_);
  }

  double scale_;
  std::map<const Value*, FloatParts> known_;
};

}  // namespace

void split_float_dots(Function& function, const Target& target) {
  for (Op* dot : find_all(*function.body, OpKind::Dot)) narrow_if_widened(dot, target);
  // Six dots on the CUDA cores would be far slower than one.
  const std::vector<Op*> dots = find_all(*function.body, [&](Op* op) {
    return op->is(OpKind::Dot) && splits_operands(op, target) && has_whole_pieces(op);
  });
  const bool fit = parts_fit(dots, target);
  Splitter splitter(function);
  for (Op* dot : dots) {
    if (fit) {
      splitter.split(dot);
    } else {
      note_slow(dot, "its tiles of f32 are too large to be split for the tensor cores",
                "lower the block sizes");
    }
  }
  remove_dead_code(*function.body);
}

}  // namespace tile
