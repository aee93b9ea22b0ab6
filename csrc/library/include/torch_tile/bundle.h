// Operators from torch_tile.export, in a program with LibTorch and no Python. Link
// libtorch_tile.so.
#pragma once

#include <string>
#include <vector>

namespace torch_tile {

// Registers each operator of a bundle with PyTorch's dispatcher, for the life of the process, and
// returns their names, such as "tile::softmax". A `name_space` replaces the exported ones.
// If it cannot, it registers none and throws a std::runtime_error with the cause.
[[gnu::visibility("default")]] std::vector<std::string> load_bundle(
    const std::string& path, const std::string& name_space = "");

}  // namespace torch_tile
