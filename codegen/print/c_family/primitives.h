#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "codegen/ir/ir.h"

namespace tile {

// What a dialect adds to the source of one kernel. It needs no headers.
struct Primitives {
  std::string of_hardware;  // The simulator brings its own definition of each of these.
  std::string derived;      // In terms of those, so that the simulator runs them.
};

// Whether the low IR calls a primitive whose name starts so.
inline bool calls(const Function& function, std::string_view prefix) {
  return std::ranges::any_of(find_all(*function.body, OpKind::Call), [&](const Op* call) {
    return call->attributes.text("callee").starts_with(prefix);
  });
}

}  // namespace tile
