// A program's host code as Python, for a file that runs without torch-tile.
#pragma once

#include <map>
#include <set>
#include <span>
#include <variant>

#include "codegen/ir/program.h"
#include "codegen/print/python/source_kernel.h"

namespace tile {

// An elementwise op of host code, with no parentheses around it. `operands` must have theirs.
std::string spell_host_op(OpKind kind, DType result, std::span<const std::string> operands);

// The lines call the file's `_require(condition)`, `_require_apart(ranges)` and
// `_view(base, dtype, sizes, strides, offset)`.
class HostPrinter {
 public:
  // A statement, or an expression and the value that it must have.
  using Line = std::variant<std::string, std::pair<std::string, std::string>>;

  // No variable is given a name that is `taken`.
  HostPrinter(const Program& program, std::set<std::string> taken);

  // The checks of the next argument, which the expression `path` gives.
  std::vector<Line> take_argument(const std::string& path);

  // All that follows them. Allocations on `own_device` go where the expression `device` says.
  std::vector<Line> print_steps(const std::vector<SourceKernel>& kernels,
                                const std::string& own_device, const std::string& device);

  // An expression for each of the program's results, once the steps are printed.
  const std::vector<std::string>& results() const { return results_; }

 private:
  // Checks the numbers as one tuple, if guards fix them all.
  bool expect_all(const std::string& tuple, const Values& numbers);
  void print_guard(const Op& guard);
  void print_guard_apart(const Op& guard);
  void print_call(const Op& call);
  std::string operand(const Op& op);
  std::string variable(const std::string& wanted, const std::string& text);
  std::string number(Value* value);
  std::string geometry(Strided x);
  // A number, or a tensor, which is viewed as `dtype` if that is given.
  std::string text_of(Value* value, std::string_view dtype = {});

  const Program& program_;
  std::set<std::string> taken_;
  size_t arguments_taken_ = 0;
  std::map<const Value*, Value*> unchecked_;  // The constant that each guard wants.
  std::map<const Value*, std::string> texts_;
  std::vector<Line> lines_;
  std::vector<std::string> results_;
};

}  // namespace tile
