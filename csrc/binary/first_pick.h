#pragma once

#include "codegen/config/config.h"
#include "codegen/machine/target.h"

namespace tile {

// `complete_config`, through the disk cache wherever it would run a GPU's passes.
Config cached_first_pick(const Function& function, const Config& given, const Target& target,
                         bool is_alone);

}  // namespace tile
