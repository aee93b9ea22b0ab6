#pragma once

#include "codegen/print/python/language.h"

namespace tile {

const SourceLanguage& triton_language();

}  // namespace tile
