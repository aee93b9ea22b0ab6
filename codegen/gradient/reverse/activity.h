// Which values of a kernel are *active*: they vary with an input whose gradient is wanted.
#pragma once

#include "codegen/analysis/dependence.h"
#include "codegen/gradient/nest/kernel.h"

namespace tile::gradient {

// The buffer behind a tensor of the forward program, if autograd follows it there; else null.
const Value* tracked_buffer(Value* host);
// The same for the tensor that a kernel's op accesses.
const Value* tracked_buffer(const Kernel& kernel, const Op* op);

// `buffers` has those that vary before the kernel runs, and gets those that vary afterwards.
ValueSet active_values(const Kernel& kernel, ValueSet& buffers);

}  // namespace tile::gradient
