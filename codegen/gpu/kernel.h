#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/ir/scalar_program.h"
#include "codegen/ir/type.h"

namespace tile {

// A TMA descriptor that the host encodes for each launch. Dimension 0 is the contiguous one.
// Elements out of range load as 0. A size that comes out below 1 is encoded as 1: the kernel then
// never uses the map.
struct TensorMapSpec {
  int pointer = 0;  // The number of the param.
  DType dtype = DType::BF16;
  std::vector<ScalarProgram::Slot> sizes;
  std::vector<ScalarProgram::Slot> strides;  // In elements, from dimension 1 on.
  Ints box;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128.
};

// The one argument of a kernel that serves several launches at once, each of which has a row. It
// begins with an i32 for each row: the number of its first block, or INT32_MAX if it is empty.
struct ArgumentTable {
  // The values of one param, each as its C type. A param that the kernel never reads has none.
  struct Column {
    int param = 0;
    int64_t offset = 0;      // In bytes.
    bool is_shared = false;  // By all rows, so it has one entry.
  };

  int64_t rows = 0;
  int64_t bytes = 0;
  std::vector<Column> columns;
};

inline int64_t argument_bytes(const Type& param) {
  return param.kind == TypeKind::Pointer ? 8 : bytes_of(param.dtype);
}

// All that is needed to compile and launch a kernel. Its arguments are `params`, each as the C type
// of its dtype (a scalar is bool, an integer, f32 or f64), and then the tensor maps, by value.
struct GpuKernel {
  std::string name;
  std::string source;
  std::vector<Type> params;
  ScalarProgram host;  // Its inputs are the params.
  std::vector<TensorMapSpec> tensor_maps;

  // The grid has one dimension. With no blocks, nothing is launched. A persistent kernel takes any
  // number of blocks up to this one, and is best with as many as the device can hold at once.
  ScalarProgram::Slot blocks = 0;
  bool persistent = false;
  int64_t cluster = 1;  // Blocks in each cluster. Their number is a multiple of it.
  int64_t threads = 0;
  int64_t shared_bytes = 0;  // All dynamic.
  // If not 0, the kernel moves registers between its warps, and hangs unless it was compiled with
  // this many for each thread.
  int64_t registers = 0;
  bool follows_addresses = false;  // It may reach memory that none of its params points into.
  std::string arch;                // The name of its target.
  // With up to so many blocks, it waits for earlier kernels itself, and so may be started early.
  int64_t most_early_blocks = 0;
  std::optional<ArgumentTable> table;  // It takes this in place of its params.
};

}  // namespace tile
