#pragma once

#include <dlfcn.h>

#include <string>

#include "codegen/support/error.h"

namespace tile {

// A library that is opened at run time and stays open. One that is missing throws Unsupported.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path)
      : handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (!handle_) throw Unsupported(cat("CUDA is not available: ", dlerror()));
  }

  template <class Function>
  void load(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (!function) throw Unsupported(cat("CUDA is too old: ", dlerror()));
  }

 private:
  void* handle_;
};

}  // namespace tile
