#pragma once

#include "codegen/print/python/language.h"

namespace tile {

// JAX's Pallas, for TPUs. See docs/pallas.md.
const SourceLanguage& pallas_language();

}  // namespace tile
