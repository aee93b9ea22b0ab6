#pragma once

#include <span>
#include <string>
#include <utility>

#include "codegen/support/error.h"

namespace tile {

// A UserError that knows the name of its file, so that Python can show the line.
struct LocatedError : UserError {
  LocatedError(const UserError& error, std::string file)
      : UserError(error), file(std::move(file)) {}
  std::string file;
};

// For the error that is being handled. `files` are those of the function that it arose in.
[[noreturn]] inline void rethrow_located(const UserError& error,
                                         std::span<const std::string> files) {
  const auto file = static_cast<size_t>(error.location.file);
  if (error.location.line == 0 || file >= files.size()) throw;
  throw LocatedError(error, files[file]);
}

// Such as "model.py:12".
inline std::string place_of(Location location, std::span<const std::string> files) {
  const auto file = static_cast<size_t>(location.file);
  return cat(file < files.size() ? files[file] : "line", ":", location.line);
}

}  // namespace tile
