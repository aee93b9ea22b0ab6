#pragma once

#include <memory>
#include <string>

namespace tile::sim {

// C++ source that includes the shim, compiled by the system's compiler or found in the cache, and
// loaded. Throws Unsupported if there is no compiler.
class HostLibrary {
 public:
  explicit HostLibrary(const std::string& source);

  void* symbol(const char* name) const;

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace tile::sim
