// Texts that change whenever a program is built anew, for the keys of what the program makes.
#pragma once

#include <string>

namespace tile {

// Of the loaded library or program that holds this function: the hash that its linker recorded,
// or else `file_id`.
std::string build_id(const void* function);

// The size and time of a file. Empty if there is none.
std::string file_id(const std::string& path);

}  // namespace tile
