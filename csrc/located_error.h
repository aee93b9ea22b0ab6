#pragma once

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

}  // namespace tile
