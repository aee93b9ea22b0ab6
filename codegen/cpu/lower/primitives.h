// The `call`s that stand for an instruction of a matrix unit. codegen/cpu/llvm/matrix_units.cpp
// translates them. A pair is a u32 that holds two bf16s, the first in its low half.
#pragma once

#include "codegen/cpu/lower/vectors.h"

namespace tile::cpu {

inline Value* as_pairs(Builder& b, Value* halves) {
  return b.value(OpKind::Call, {halves}, vector_of(DType::U32, halves->type.elements() / 2),
                 {{"callee", "as_pairs"}, {"pure", int64_t{1}}});
}

// Adds to each lane of `sums` the products of two pairs' first halves and of their second.
inline Value* dot_pairs(Builder& b, Value* sums, Value* left, Value* right) {
  return b.value(OpKind::Call, {sums, left, right}, sums->type,
                 {{"callee", "dot_pairs"}, {"pure", int64_t{1}}});
}

// Tile registers have numbers, and strides count elements.
inline void move_tile(Builder& b, const char* callee, int64_t tile, Value* at, int64_t stride) {
  b.create(OpKind::Call, {b.integer(tile, DType::I8), at, index(b, stride * bytes_of(at->dtype()))},
           {}, {{"callee", callee}});
}
inline void load_tile(Builder& b, int64_t tile, Value* from, int64_t stride) {
  move_tile(b, "load_tile", tile, from, stride);
}
// A load that spares what is in the first cache.
inline void stream_tile(Builder& b, int64_t tile, Value* from, int64_t stride) {
  move_tile(b, "stream_tile", tile, from, stride);
}
inline void store_tile(Builder& b, int64_t tile, Value* to, int64_t stride) {
  move_tile(b, "store_tile", tile, to, stride);
}
inline void zero_tile(Builder& b, int64_t tile) {
  b.create(OpKind::Call, {b.integer(tile, DType::I8)}, {}, {{"callee", "zero_tile"}});
}

// A matrix product in which `dot_pairs` is the multiply-add.
inline void dot_tiles(Builder& b, int64_t sums, int64_t left, int64_t right) {
  b.create(OpKind::Call,
           {b.integer(sums, DType::I8), b.integer(left, DType::I8), b.integer(right, DType::I8)},
           {}, {{"callee", "dot_tiles"}});
}

}  // namespace tile::cpu
