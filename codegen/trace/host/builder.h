// The one algebra of host scalars. It adds their ops to a program, where equal expressions are one
// value, and knows each value in the call that is traced: its *hint*.
//
// A *guard* fixes a value to its hint, and what is built afterwards profits from it. Once `m == n`
// is guarded, `m * 4` and `n * 4` are one value, and so one param of a kernel.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <unordered_map>

#include "codegen/ir/builder.h"
#include "codegen/ir/program.h"

namespace tile::host {

// Host code does what a program cannot repeat, and so must run in Python.
struct Untraceable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline constexpr const char* kPasses64Bits = "an integer passes 64 bits";

// As `evaluate`, but throws Untraceable where an integer would wrap.
Scalar evaluate_exactly(OpKind kind, DType from, DType to, std::span<const Scalar> operands);

// Host scalars are bool, i64 or f64. They and the guards stand before the program's first step.
class HostBuilder : public std::enable_shared_from_this<HostBuilder> {
 public:
  // Goes on from what the program holds, which may be nothing.
  explicit HostBuilder(Program& program);

  Program& program() const { return program_; }
  // Appends to the steps.
  Builder steps() const { return Builder::before(program_.body->last()); }

  Op* add_argument(OpKind kind, const std::vector<Type>& results, Attributes attributes);
  Value* constant(Scalar number, DType dtype);
  // An elementwise op.
  Value* apply(OpKind kind, DType dtype, Values operands);

  Scalar hint(const Value* value) const { return nodes_.at(value).hint; }
  // Whether a number that the caller passes goes into it, and not only sizes and strides.
  bool is_from_number(const Value* value) const { return nodes_.at(value).is_from_number; }

  // For a number argument that stands for a size, before anything is computed from it.
  void take_as_size(const Value* argument) { nodes_.at(argument).is_from_number = false; }

  void guard(Value* value);
  // The simplest form of a value under the guards so far.
  Value* resolve(Value* value);
  // Has each step use the simplest form of its operands.
  void resolve_steps();

 private:
  struct Node {
    size_t age = 0;
    Scalar hint;
    bool is_from_number = false;
    bool is_used = false;       // By another scalar.
    Value* equal = nullptr;     // A constant, or for an input an earlier one.
    Value* resolved = nullptr;  // As it was in this epoch:
    size_t epoch = 0;
  };

  Builder prologue() const;
  // Takes in an op that stands at the end of the prologue.
  Op* adopt(Op* op);
  void learn(Value* guarded, Value* constant);
  std::vector<Scalar> hints_of(const Values& values) const;
  void equate(Value* value, Value* simpler);
  Value* representative(Value* value) const;
  Value* known_form(Value* value) const;

  Program& program_;
  Op* last_of_prologue_ = nullptr;
  size_t epoch_ = 0;  // Counts the guards that may have made some expression simpler.
  std::unordered_map<const Value*, Node> nodes_;
  std::map<std::pair<DType, int64_t>, Value*> constants_;
  std::map<std::tuple<OpKind, DType, Values>, Value*> expressions_;
};

}  // namespace tile::host
