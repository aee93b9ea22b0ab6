#pragma once

#include <dlfcn.h>

#include <string>

#include "codegen/support/error.h"

namespace tile {

// A library that is opened at run time and stays open. One that is missing throws Unsupported,
// which names the `platform`: CUDA or HIP.
class SharedLibrary {
 public:
  SharedLibrary(const std::string& path, const char* platform)
      : handle_(dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)), platform_(platform) {
    if (!handle_) throw Unsupported(cat(platform, " is not available: ", dlerror()));
  }

  // From the library itself, or from one that it is linked to.
  template <class Function>
  void load(Function*& function, const std::string& name) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name.c_str()));
    if (!function) throw Unsupported(cat(platform_, " is too old: ", dlerror()));
  }

 private:
  void* handle_;
  const char* platform_;
};

}  // namespace tile
