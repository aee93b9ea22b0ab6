#pragma once

#include "codegen/legalize/pallas/windows.h"
#include "codegen/print/python/language.h"

namespace tile::pallas {

SourceKernel print(const Function& function, const Windows& windows, const Target& target);

}  // namespace tile::pallas
