// The grid, loops and branches. The front end opens one, walks its body and closes it.
#pragma once

#include <optional>

#include "codegen/trace/device/tracer.h"

namespace tile::trace {

// With a `dim`, [begin, end) in tiles of that axis. Else Python's range(begin, end, step).
// In a jagged range each row ends at its own entry of `lengths`.
struct Range {
  Operand begin;
  Operand end;
  Operand step;
  std::optional<Dim> dim;
  std::optional<Operand> lengths;
};

// What one iteration covers of a range. Both are weak.
struct Piece {
  Operand begin;
  Operand end;
};

struct LoopEntry {
  std::vector<Piece> pieces;
  Operands carried;
};

// The type of a variable that a loop carries or a branch merges.
struct Form {
  Type type;
  bool weak = false;

  static Form of(Operand x) { return {x.value->type, x.weak}; }
  bool operator==(const Form&) const = default;
};

// The form that holds both. A number may become a wider number or a tensor; tensors must agree.
// With a `dtype`, both count as having it.
Form common_form(const Tracer& tracer, Operand a, Operand b, std::optional<DType> dtype = {});
Operand conform(Tracer& tracer, Operand x, const Form& form);

// Ends the innermost block, which yields the operands in these forms, and returns its op.
Op* yield(Tracer& tracer, const Operands& operands, const std::vector<Form>& forms);

// The end of the longest live row.
Operand jagged_end(Tracer& tracer, Operand lengths);

// Tracer::finish closes the grid.
std::vector<Piece> begin_grid(Tracer& tracer, const std::vector<Range>& ranges);

// A nest of loops, the first range outermost. `depth` is the number of ranges.
LoopEntry begin_loops(Tracer& tracer, const std::vector<Range>& ranges, const Operands& initial);
// The nest also ends once its first carried value is false.
void make_while(Tracer& tracer, int depth);
// How many ops of the innermost block compute in `dtype` or round to it.
int64_t count_ops_in(const Tracer& tracer, DType dtype);
Operands end_loops(Tracer& tracer, int depth, const Operands& carried, const Operands& next);
// Its step that keeps padding out of `next`, which has the types of `carried`.
Operands skip_padding(Tracer& tracer, int depth, const Operands& carried, Operands next);
// Erases the nest, for the front end to trace it again with other carried values.
void abandon_loops(Tracer& tracer, int depth);

void begin_if(Tracer& tracer, Operand condition);
void begin_else(Tracer& tracer);
Operands end_if(Tracer& tracer, const Operands& if_true, const Operands& if_false,
                const std::vector<Form>& forms);

}  // namespace tile::trace
