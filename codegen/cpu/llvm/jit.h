// Machine code for this kind of computer from the low IR of lower_for_cpu. Any thread may call
// these.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codegen/ir/ir.h"
#include "codegen/ir/scalar.h"
#include "codegen/machine/target.h"

// These are all that the extension takes from libtorch_tile.so, which holds the one copy of LLVM.
#pragma GCC visibility push(default)

namespace tile {

// This computer, as if its vectors had at most `max_vector_bytes`: 16, 32 or 64. Only with 64
// has it a matrix unit.
Target host_target(int64_t max_vector_bytes = 64);

// Any processor of a level such as "x86-64-v3". Throws UserError for another name.
Target portable_target(const std::string& level);

// What code for a target needs of a computer: the instruction set, such as "x86_64", and then
// each of its extensions, sorted. "amx-permission" is among them where Linux must grant that.
std::vector<std::string> required_features(const Target& target);
std::vector<std::string> host_features();

// The optimised LLVM IR.
std::string llvm_text(const Function& low, const Target& target);

// The bytes of an object file.
std::string compile_object(const Function& low, const Target& target);

// An object file, linked into this process for as long as this lives.
class LoadedKernel {
 public:
  explicit LoadedKernel(const std::string& object);
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;
  ~LoadedKernel();

  // Runs the grid's programs from `begin` up to `end`, and returns how many the grid has.
  // A failed `assert` stops them and returns ~n, where it is the nth in the order of `walk`.
  int64_t run(const Scalar* arguments, void* scratch, int64_t begin, int64_t end) const {
    return entry_(arguments, scratch, begin, end);
  }

 private:
  struct Library;

  std::unique_ptr<Library> library_;
  int64_t (*entry_)(const Scalar*, void*, int64_t, int64_t) = nullptr;
};

}  // namespace tile

#pragma GCC visibility pop
