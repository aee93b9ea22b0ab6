#pragma once

#include "csrc/bundle/bundle.h"

namespace tile {

// Takes the contents of a bundle of version 1, which held plans where later ones hold programs.
// Throws Unreadable. What it gives has yet to be checked.
Bundle migrate_version_1(std::string_view contents);

}  // namespace tile
