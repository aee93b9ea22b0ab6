#pragma once

#include <algorithm>
#include <unordered_set>

#include "codegen/ir/ir.h"

namespace tile {

using ValueSet = std::unordered_set<const Value*>;

// `values`, what `sources` gives for each, what it gives for those, and so on.
ValueSet walk_back(std::vector<const Value*> values,
                   const std::function<Values(const Value*)>& sources);

// The op that has the value as a result, or as an argument of its block.
inline Op* definer_of(const Value* value) { return value->op ? value->op : value->owner->parent; }

// Whether it is the index of a `for`, or one of a grid's.
bool is_loop_index(const Value* value);

// What a result is made from: its op's operands and what its blocks yield for it. A loop's variable
// is made from its initial and its yielded value alone, and an index from nothing.
Values direct_sources(const Value* value);

// `value` and every value that it is computed from, through results of control ops and carried
// values. A loop's index counts as an input: its bounds are not followed.
ValueSet inputs_of(const Value* value);

inline bool depends_on(const Value* value, const Value* input) {
  return inputs_of(value).contains(input);
}

// Whether the same ops make both, in IR whose equal ops have not been merged. It looks only a few
// ops back, and through the reads that pass the test.
bool are_alike(const Value* a, const Value* b, const OpTest& is_repeatable = {}, int depth = 6);

inline bool is_dot(const Op* op) {
  return op && op->is(OpKind::Dot, OpKind::Wgmma, OpKind::WarpDot);
}

// Whether the dot's operands are f32 that may lose all but 10 bits of their fractions.
inline bool is_tf32(const Op* dot) {
  return dot->operand(0)->dtype() == DType::F32 && dot->attributes.has("precision") &&
         dot->attributes.text("precision") == "tf32";
}

inline bool has_dots(const Block& block) { return has_op(block, is_dot); }

bool comes_from_dot(const Value* value);

// Whether the left operand of any of them comes from a dot.
inline bool has_chained(const std::vector<Op*>& dots) {
  return std::ranges::any_of(dots, [](const Op* dot) { return comes_from_dot(dot->operand(0)); });
}

// Whether the op is an `arrange` that only permutes dimensions.
bool is_transpose(const Op* op);

// Every value that the op, or an op inside it, uses.
Values all_operands(const Op* op);

// The bounds of the loops and the tests of the branches around an op.
Values deciding_values(const Op* op);

// A loop whose trips are {dealt} is a part of the grid.
bool is_in_loop(const Op* op);
// Whether it is a `for` with no other inside.
bool is_innermost_loop(const Op* op);

// The one grid of a function.
Op* grid_of(const Function& function);

}  // namespace tile
