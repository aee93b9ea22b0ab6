#pragma once

#include <string>
#include <vector>

#include "codegen/ir/dtype.h"

namespace tile {

// One top-level loop as Python. Its launcher takes a strided torch tensor for each param that is
// one, and else a number.
struct SourceKernel {
  struct Param {
    std::string name;
    DType dtype = DType::I32;
    // A pointer that may reach any memory has no tensor, and counts as the i64 0.
    bool is_tensor = false;
    // Of a tensor: Python that gives its sizes and its strides from the params that are numbers.
    std::string geometry;
    int64_t divisor = 1;  // Of the number, or of the address.
  };

  std::string launcher;
  // The imports, then each function and constant. Kernels that share a file may share these.
  std::vector<std::string> definitions;
  std::vector<Param> params;
};

}  // namespace tile
