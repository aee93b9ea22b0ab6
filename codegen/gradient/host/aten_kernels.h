// What host code asks of ATen is differentiated as the kernel that would do the same.
#pragma once

#include "codegen/gradient/nest/kernel.h"
#include "codegen/trace/host/views.h"

namespace tile::gradient {

// It only serves for its backward pass, and is never run. Throws Untraceable if there is none.
Kernel kernel_like(host::HostBuilder& host, const Op* aten);

// The tensor that it writes, and those that it reads.
Value* written_by(const Op* aten);
Values read_by(const Op* aten);

// The backward kernel that adds the Given gradient with this number to that of a result.
Kernel seed_kernel(host::HostBuilder& host, Value* result, int64_t number);

}  // namespace tile::gradient
