#pragma once

#include <utility>

#include "csrc/gpu/compiler.h"

namespace tile {

class Nvrtc final : public GpuCompiler {
 public:
  explicit Nvrtc(const std::string& library) : Nvrtc(SharedLibrary(library, "CUDA")) {}

  std::vector<std::string> architectures() const override;

  // For a card that is newer than the library, this gives PTX, which the driver compiles on
  // loading.
  DeviceCode compile(const std::string& source, const std::string& name,
                     const std::string& arch) const override;

 private:
  explicit Nvrtc(const SharedLibrary& library);

  std::string nearest_ptx(const std::string& arch) const;

  Output cubin_;
  Output ptx_;
  std::pair<int, int> version_;
  std::vector<int> capabilities_;  // Such as 86, in ascending order.
};

}  // namespace tile
