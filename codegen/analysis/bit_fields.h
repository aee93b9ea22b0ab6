// Integers that are a few bits of another, as quantised weights are once they are unpacked.
#pragma once

#include "codegen/ir/ir.h"

namespace tile {

// In each lane, ((source >> shift) % 2^width ^ flip) + bias. So the upper half of an int8 has a
// shift of 4, a width of 4, a flip of 8 and a bias of -8.
struct BitField {
  const Value* source;
  int64_t shift = 0;
  int64_t width = 0;
  int64_t flip = 0;
  int64_t bias = 0;
};

// Of a value that is an integer, or an f32 that is cast from one and perhaps moved by a whole
// number. It sees only through elementwise ops, and gives no field of more than 16 bits.
std::optional<BitField> as_bit_field(const Value* value);

}  // namespace tile
