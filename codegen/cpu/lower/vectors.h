// Builders for the low IR's vector and memory ops. Indices are i64.
#pragma once

#include "codegen/ir/builder.h"

namespace tile::cpu {

inline Value* index(Builder& b, int64_t number) { return b.integer(number, DType::I64); }
inline Type vector_of(DType dtype, int64_t width) { return Type::tile(dtype, {width}); }

Value* array(Builder& b, DType dtype, int64_t size);
Value* offset(Builder& b, Value* pointer, Value* elements);
void prefetch(Builder& b, Value* pointer, Value* at, int64_t level);

// A mask may be null, a scalar or a vector.
Value* read(Builder& b, Value* pointer, Value* at, const Shape& shape, Value* mask = nullptr);
void write(Builder& b, Value* pointer, Value* at, Value* value, Value* mask = nullptr);

// A scalar in each lane of `shape`, which may be empty. A vector stays as it is.
Value* spread(Builder& b, Value* value, const Shape& shape);
Value* bitcast(Builder& b, Value* value, DType dtype);
Value* shuffle(Builder& b, Value* first, Value* second, Ints lanes);
Value* extract(Builder& b, Value* value, Value* lane);

// Folds the lanes of each vector. Their width and count are powers of two, with count <= width.
Values fold_lanes(Builder& b, OpKind combine, Values vectors);

// Transposes as many vectors as each has lanes.
Values transpose(Builder& b, Values rows);

// A loop that carries nothing. One that runs at most once, and is known to, leaves no `for`.
void repeat(Builder& b, Value* begin, Value* end, int64_t step,
            const std::function<void(Builder&, Value*)>& body);

// These are for a value that is not negative.
Value* quotient(Builder& b, Value* value, int64_t divisor);
Value* round_down(Builder& b, Value* value, int64_t multiple);
inline Value* round_up(Builder& b, Value* value, int64_t multiple) {
  return round_down(b, b.add(value, multiple - 1), multiple);
}
using tile::round_up;

}  // namespace tile::cpu
