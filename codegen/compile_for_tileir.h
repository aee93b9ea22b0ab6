#pragma once

#include "codegen/print/python/language.h"

namespace tile {

// NVIDIA's CUDA Tile IR, as Python for the cuda-tile package. See docs/tileir.md.
const SourceLanguage& tileir_language();

}  // namespace tile
