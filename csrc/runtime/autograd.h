// What an autograd kernel needs and LibTorch's stable ABI lacks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "csrc/runtime/shim.h"

namespace tile {

// Functions that LibTorch exports without a promise. If one is missing, Python does this work.
class Autograd {
 public:
  // The dispatch keys, whose numbers differ between versions of PyTorch.
  struct Keys {
    std::array<uint16_t, 3> autograd{};
    uint16_t in_place = 0;
  };

  static std::optional<Autograd> find(const Keys& keys);

  // Whether Python takes part in each call: a dispatch mode is active.
  bool has_mode() const { return dispatch_mode_enabled_(); }
  bool is_subclass(AtenTensorHandle tensor) const { return tensor_has_dispatch_(tensor); }
  bool requires_grad(AtenTensorHandle tensor) const;
  bool has_tangent(AtenTensorHandle tensor) const;
  void bump_version(AtenTensorHandle tensor) const { bump_version_(tensor); }

  // While it lives, this thread's calls skip autograd, and if asked its version counting.
  class Below {
   public:
    Below(const Autograd& autograd, bool skips_versions);
    ~Below();
    Below(const Below&) = delete;
    Below& operator=(const Below&) = delete;

   private:
    void exclude(uint16_t key);

    const Autograd& autograd_;
    std::array<uint16_t, 4> excluded_{};
    size_t count_ = 0;
  };

 private:
  Keys keys_;
  bool (*dispatch_mode_enabled_)() = nullptr;
  bool (*tensor_has_dispatch_)(AtenTensorHandle) = nullptr;
  bool (*requires_grad_)(const void* tensor_impl) = nullptr;
  AtenTensorHandle (*tangent_)(const void* tensor_impl, uint64_t level, AtenTensorHandle) = nullptr;
  void (*bump_version_)(AtenTensorHandle) = nullptr;
  bool (*is_excluded_)(uint16_t key) = nullptr;
  void (*set_excluded_)(uint16_t key, bool is_excluded) = nullptr;
};

}  // namespace tile
