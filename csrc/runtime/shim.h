// Conveniences over LibTorch's stable C interface.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include <bit>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "codegen/support/text.h"

namespace tile {

struct TensorDeleter {
  void operator()(AtenTensorHandle tensor) const { aoti_torch_delete_tensor_object(tensor); }
};
using OwnedTensor = std::unique_ptr<AtenTensorOpaque, TensorDeleter>;

// The shim logs PyTorch's own message and returns only a code.
inline void check_torch(AOTITorchError error, std::string_view doing) {
  if (error != AOTI_TORCH_SUCCESS) throw std::runtime_error(cat("PyTorch could not ", doing));
}

template <class Pointer>
Pointer unbox(StableIValue value) {
  return std::bit_cast<Pointer>(value);
}
template <class Pointee>
StableIValue box(Pointee* pointer) {
  return std::bit_cast<StableIValue>(pointer);
}

// PyTorch's code for a dtype such as "bfloat16".
std::optional<int32_t> torch_dtype_code(std::string_view name);
// Empty for a code that is not a dtype's.
std::string_view torch_dtype_name(int32_t code);

// The type and the index of a device such as "cuda:1".
std::pair<int32_t, int32_t> parse_device(const std::string& device);

}  // namespace tile
