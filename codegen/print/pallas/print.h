#pragma once

#include "codegen/legalize/pallas/windows.h"
#include "codegen/machine/target.h"
#include "codegen/print/python/source_kernel.h"

namespace tile::pallas {

SourceKernel print(const Function& function, const Windows& windows, const Target& target);

}  // namespace tile::pallas
