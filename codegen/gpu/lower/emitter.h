// Writes one thread's calls, arrays and control flow around the formulas of ir/formula.h.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "codegen/ir/formula.h"

namespace tile {

// A primitive of the target, and its template arguments.
struct Callee {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Callee(const char* name, Ints immediates = {}, std::optional<DType> of = {})
      : name(name), immediates(std::move(immediates)), of(of) {}
  std::string name;
  Ints immediates;
  std::optional<DType> of;
};

class Emitter {
 public:
  using Body = std::function<void()>;
  using LoopBody = std::function<void(const Expr& index)>;

  // A loop over more than `most_unrolled` elements stays a loop.
  Emitter(Block& block, int64_t most_unrolled) : builder_(block), most_unrolled_(most_unrolled) {}

  Builder& builder() { return builder_; }
  // Ops on the result go to the position that is current when they are made.
  Expr wrap(Value* value) { return {&builder_, value}; }
  Value* unwrap(const Expr& expr, DType dtype_of_number = DType::I32) {
    return expr.build(builder_, dtype_of_number);
  }
  Values unwrap(const Exprs& exprs);

  Expr constant(Scalar value, DType dtype);
  Expr truth(bool holds) { return wrap(builder().boolean(holds)); }
  Expr text(const std::string& letters);
  Expr apply(OpKind kind, const Exprs& operands);
  Expr array(DType dtype, int64_t size, const std::string& name);
  void copy(const Expr& to, const Expr& from, int64_t count);

  void call(const Callee& callee, const Exprs& operands = {});
  Expr call(const Callee& callee, const Exprs& operands, Type result, bool pure = false);

  // Registers can only be indexed by constants, so loops over them are unrolled.
  void unrolled(int64_t count, const LoopBody& body, int64_t step = 1, const char* index = "i");
  void loop(const Expr& begin, const Expr& end, const Expr& step, int64_t unroll,
            const std::string& index, const LoopBody& body);
  void when(const Expr& condition, const Body& then, const Body& otherwise = {});

  // Runs `body` with `inside` as the current position.
  void within(const Builder& inside, const Body& body);

 private:
  Op* create_call(const Callee& callee, const Exprs& operands);

  Builder builder_;
  int64_t most_unrolled_;
};

}  // namespace tile
