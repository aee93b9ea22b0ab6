// For languages that move whole boxes, and stop at the edge of a tensor by themselves.
#pragma once

#include "codegen/ir/access.h"

namespace tile {

// The lanes of a box along a dimension of its tensor; 0 if it does not run along that.
int64_t run_of(BoxAccess box, int64_t dim);

// Whether all the dead lanes of a box provably lie past the end of its tensor.
bool ends_with_its_tensor(BoxAccess box);

// What a load finds past the end of its tensor.
enum class Outside : uint8_t { Zeros, Anything };

// Makes each load and store run along its tensor's dimensions in their order, with full counts.
// Where the tensor's edge is not enough, a load is followed by a `select` and a store has a mask.
void straighten_boxes(Function& function, Outside outside);

// Whether a later pass has left the box as that one made it.
bool is_straight(BoxAccess box);

}  // namespace tile
