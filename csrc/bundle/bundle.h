// Operators that were compiled ahead of time, and the file that holds them.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "codegen/ir/program.h"
#include "csrc/binary/binary.h"

namespace tile {

struct Bundle {
  // "cpu", a level such as "x86-64-v3", an architecture such as "sm_90a", or "sim:" and one.
  struct Target {
    std::string name;
    std::vector<std::string> features;  // A CPU's, from required_features.

    // As PyTorch says it, and so for AMD's cards too.
    bool is_cuda() const { return name.starts_with("sm_") || name.starts_with("gfx"); }
    bool is_simulated() const { return name.starts_with("sim:"); }
  };

  struct TensorArgument {
    int32_t dtype = 0;
    Ints sizes;
  };
  // None, a tensor, a number, bool or dtype, or a string. A list is its length and then its items.
  using Argument = std::variant<std::monostate, TensorArgument, Scalar, std::string>;

  // A program that was traced from one example call. One for CUDA is for device 0.
  struct Variant {
    int target = 0;
    std::vector<Argument> example;  // All but its tensors and run-time numbers must be matched.
    std::string program;            // As text, with no kernels.
    std::vector<int> binaries;      // For its kernels.
    std::string outline;            // Of its results; see csrc/runtime/boxing.h.
  };

  struct Operator {
    std::string space;
    std::string name;
    std::string schema;             // All that follows the name.
    std::vector<int> constants;     // The parameters whose values select code.
    std::string autocast;           // A policy of register_op, or empty.
    std::vector<Variant> variants;  // The first that fits serves a call.
  };

  std::vector<Target> targets;
  std::vector<Binary> binaries;
  std::vector<Operator> operators;
};

constexpr size_t kMaxBundleBytes = size_t{1} << 30;

// Both throw Unreadable, for a bundle that is out of bounds in any way.
std::string bundle_to_bytes(const Bundle& bundle);
Bundle bundle_from_bytes(std::string_view bytes);

// Throws Unreadable unless each index and size is in bounds, and each program suits its schema and
// its binaries. Machine code cannot be checked.
void check_bounds(const Bundle& bundle);

// Takes the contents of a bundle of version 1, which held plans where later ones hold programs.
// Throws Unreadable. What it gives has yet to be checked.
Bundle migrate_version_1(std::string_view contents);

}  // namespace tile
