// PyTorch's dtypes, which the tensors of host code have. The IR computes with only some of them.
#pragma once

#include <string_view>

#include "codegen/ir/dtype.h"

namespace tile {

struct TorchDType {
  std::string_view name;  // What follows "torch.".
  DType stored;           // How a kernel sees its memory: as bytes, if the IR has no such dtype.
  int bytes;
};

// Null if there is none of that name.
const TorchDType* find_torch_dtype(std::string_view name);

std::string_view torch_name_of(DType dtype);

}  // namespace tile
