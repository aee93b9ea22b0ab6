#pragma once

#include <map>
#include <memory>
#include <string>

#include "csrc/bundle/signature.h"

namespace tile {

// A bundle that serves calls. An operator's binaries go to a device at its first call there.
class LoadedBundle : public std::enable_shared_from_this<LoadedBundle> {
 public:
  // Throws a UserError that names the file and the cause, also if nothing here can run it.
  static std::shared_ptr<LoadedBundle> open(const std::string& path);

  const Bundle& contents() const { return bundle_; }

  // Gives an operator its kernel. The caller has defined its schema, in the namespace `space`.
  Operator& implement(size_t index, const std::string& space);

  // Throws the error for a bundle that cannot be loaded.
  [[noreturn]] static void refuse(const std::string& path, std::string_view cause);

 private:
  struct Call;

  std::shared_ptr<const Plan> serve(const Call& call, PlanTable& table);
  int target_for(const Call& call) const;
  std::shared_ptr<const Executable> executable_of(int binary, int ordinal);

  std::string path_;
  Bundle bundle_;
  std::map<std::pair<int, int>, std::shared_ptr<const Executable>> executables_;
};

// A variant's program, with what it has on a GPU moved to the device `ordinal`.
Program program_on_device(const Bundle::Variant& variant, int ordinal);

}  // namespace tile
