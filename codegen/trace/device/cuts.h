// PyTorch cuts a slice short at the end of its tensor. A tile keeps its length, so the lanes past
// that cut are padding, both of the loaded value and of what is computed from it lane by lane.
// Where it meets data that has no cut along that dimension, they are ordinary zeros.
//
// Unlike the padding of an axis, a cut belongs to a value. It is marked where it arises, and found
// by walking back from whatever must skip it.
#pragma once

#include "codegen/trace/device/tracer.h"

namespace tile::trace {

// `x`, whose lanes from `count` on along `dim` are past the end. The count may be any integer.
Value* cut_short(Tracer& tracer, Value* x, int64_t dim, Value* count);
// `x`, with the cuts that `models` of the same shape have in common.
Operand with_cuts_of(Tracer& tracer, Operand x, const Operands& models);

// As Tracer::count, for one value.
Value* live_count(Tracer& tracer, Value* x, int64_t dim);
// As in lanes.h, and false past their common cut too. Each is a scalar or has the shape.
Value* live_mask(Tracer& tracer, const Shape& shape, const Values& values, int64_t dim);
Value* live_mask(Tracer& tracer, const Shape& shape, const Values& values);

// A reshape may move lanes that are past a cut among the others. Then this fails the launch.
void require_known_cut(Tracer& tracer, Value* x, int64_t dim);

void erase_cut_marks(Function& function);

}  // namespace tile::trace
