#pragma once

#include <span>

#include "codegen/config/config.h"
#include "codegen/machine/target.h"

namespace tile {

// `complete_config`, through the disk cache wherever it would run a GPU's passes.
Config cached_first_pick(std::span<const Function* const> functions, const Config& given,
                         const Target& target);

}  // namespace tile
