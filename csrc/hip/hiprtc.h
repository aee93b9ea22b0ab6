#pragma once

#include "csrc/gpu/compiler.h"

namespace tile {

class Hiprtc final : public GpuCompiler {
 public:
  // `library` is hipRTC, or is linked to it.
  explicit Hiprtc(const std::string& library) : Hiprtc(SharedLibrary(library, "HIP")) {}

  std::string id() const override { return GpuCompiler::id() + comgr_id_; }
  std::vector<std::string> architectures() const override { return architectures_; }
  DeviceCode compile(const std::string& source, const std::string& name,
                     const std::string& arch) const override;

  // What the source needs of clang, which is the compiler inside.
  static std::vector<std::string> clang_options(const std::string& arch);

 private:
  explicit Hiprtc(const SharedLibrary& library);

  Output code_;
  std::string comgr_id_;
  std::vector<std::string> architectures_;
};

}  // namespace tile
