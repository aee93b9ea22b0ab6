#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "codegen/gpu/kernel.h"
#include "codegen/ir/ir.h"
#include "codegen/machine/target.h"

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

inline bool has_float8(const Function& function) {
  return has_op(*function.body, [](const Op* op) {
    return std::ranges::any_of(op->results, is_float8, &Value::dtype);
  });
}

// Those that this low IR needs.
Primitives cuda_primitives(const Function& function, const Target& target, const GpuKernel& kernel);
Primitives hip_primitives(const Function& function, const Target& target, const GpuKernel& kernel);

}  // namespace tile
