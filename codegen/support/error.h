#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "codegen/support/text.h"

namespace tile {

// A line of the user's source. `file` indexes Function::files; line 0 means unknown.
struct Location {
  int file = 0;
  int line = 0;
};

// A mistake in the user's kernel or config. `kind` names the class in `torch_tile.exc`.
struct UserError : std::runtime_error {
  UserError(std::string kind, const std::string& message, Location location = {})
      : std::runtime_error(message), kind(std::move(kind)), location(location) {}
  std::string kind;
  Location location;
};

// A valid kernel that this backend cannot serve: the one error that may fall back to eager.
struct Unsupported : UserError {
  explicit Unsupported(const std::string& message, Location location = {})
      : UserError("BackendUnsupported", message, location) {}
};

// A bug in the compiler.
struct InternalError : std::logic_error {
  using std::logic_error::logic_error;
};

}  // namespace tile

#define TILE_FAIL(...) \
  throw ::tile::InternalError(::tile::cat(__func__, ":", __LINE__, ": ", __VA_ARGS__))

#define TILE_CHECK(condition, ...)            \
  do {                                        \
    if (!(condition)) TILE_FAIL(__VA_ARGS__); \
  } while (false)
