// Writes low IR with C++'s own operators.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "codegen/ir/builder.h"

namespace tile {

class Emitter;

// A scalar or a pointer of the low IR, or a plain integer that takes the dtype of what it meets.
// Ops on it go to the emitter's current position.
class Expr {
 public:
  Expr(int64_t number = 0) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Expr(Emitter& emitter, Value* value) : emitter_(&emitter), value_(value) {}

  DType dtype() const { return value_ ? value_->dtype() : DType::I32; }
  std::optional<int64_t> known() const { return value_ ? constant_int(value_) : number_; }
  Expr to(DType dtype) const;
  Expr named(const std::string& name) const;

  Expr operator[](const Expr& index) const;
  void set(const Expr& index, const Expr& element) const;

  // Integers meet in the wider dtype. `/` and `%` are for numbers that are not negative.
  friend Expr operator+(const Expr& a, const Expr& b) { return combine(OpKind::Add, a, b); }
  friend Expr operator-(const Expr& a, const Expr& b) { return combine(OpKind::Sub, a, b); }
  friend Expr operator*(const Expr& a, const Expr& b) { return combine(OpKind::Mul, a, b); }
  friend Expr operator/(const Expr& a, const Expr& b) { return combine(OpKind::Div, a, b); }
  friend Expr operator%(const Expr& a, const Expr& b) { return combine(OpKind::Rem, a, b); }
  friend Expr operator&(const Expr& a, const Expr& b) { return combine(OpKind::And, a, b); }
  friend Expr operator^(const Expr& a, const Expr& b) { return combine(OpKind::Xor, a, b); }
  friend Expr operator<(const Expr& a, const Expr& b) { return combine(OpKind::Lt, a, b); }
  friend Expr equal(const Expr& a, const Expr& b) { return combine(OpKind::Eq, a, b); }

 private:
  friend class Emitter;
  static Expr combine(OpKind kind, const Expr& a, const Expr& b);

  Emitter* emitter_ = nullptr;
  Value* value_ = nullptr;
  int64_t number_ = 0;
};

using Exprs = std::vector<Expr>;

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
  Emitter(Block& block, int64_t most_unrolled) : root_(block), most_unrolled_(most_unrolled) {}

  Builder& builder() { return *builder_; }
  Expr wrap(Value* value) { return {*this, value}; }
  Value* unwrap(const Expr& expr, DType dtype_of_number = DType::I32);
  Values unwrap(const Exprs& exprs);

  Expr constant(Scalar value, DType dtype);
  Expr truth(bool holds) { return wrap(builder().boolean(holds)); }
  Expr text(const std::string& letters);
  Expr apply(OpKind kind, const Exprs& operands);
  Expr select(const Expr& test, const Expr& a, const Expr& b) {
    return apply(OpKind::Select, {test, a, b});
  }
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
  void within(Builder& inside, const Body& body);

 private:
  Op* create_call(const Callee& callee, const Exprs& operands);

  Builder root_;
  Builder* builder_ = &root_;
  int64_t most_unrolled_;
};

}  // namespace tile
