#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

#include "codegen/ir/ir.h"

namespace tile {

void bind_trace(nanobind::module_& module);

// A UserError that knows the name of its file, so that Python can show the line.
struct LocatedError : UserError {
  LocatedError(const UserError& error, std::string file)
      : UserError(error), file(std::move(file)) {}
  std::string file;
};

// Runs `work`, whose errors have their locations in `function`.
template <class Work>
auto with_locations(const Function& function, const Work& work) {
  try {
    return work();
  } catch (const UserError& error) {
    const auto file = static_cast<size_t>(error.location.file);
    if (error.location.line == 0 || file >= function.files.size()) throw;
    throw LocatedError(error, function.files[file]);
  }
}

}  // namespace tile
