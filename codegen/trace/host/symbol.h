// The numbers of host code, with the arithmetic of Python: a bool counts as an int, an int as a
// float, and nothing wraps. Guards exclude the calls in which Python would raise.
#pragma once

#include "codegen/trace/host/builder.h"

namespace tile::host {

// A bool, an i64 or an f64: a constant, or a value of a program.
class Symbol {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): formulas read `size - 1`
  Symbol(int64_t number = 0) : hint_{number} {}
  Symbol(Scalar number, DType dtype) : dtype_(dtype), hint_(number) {}
  // It is a constant if the guards so far fix the value.
  Symbol(HostBuilder& builder, Value* value);
  static Symbol real(double number) { return {Scalar::of_float(number), DType::F64}; }

  DType dtype() const { return dtype_; }
  // Its value in the traced call. Nothing guards that.
  Scalar hint() const { return hint_; }
  // Null for a constant.
  HostBuilder* builder() const { return builder_; }
  Symbol simplest() const { return builder_ ? Symbol(*builder_, value_) : *this; }
  Value* value_in(HostBuilder& builder) const;
  bool is_from_number() const;

  // These guard what they give.
  Scalar specialize() const;
  explicit operator bool() const;

 private:
  HostBuilder* builder_ = nullptr;
  Value* value_ = nullptr;
  DType dtype_ = DType::I64;
  Scalar hint_;
};

using Symbols = std::vector<Symbol>;

// These give nothing where Python must compute with the hints, since it raises or needs more than
// 64 bits. The guards then make its answer that of every call.

// An operator of Python or a function of `math`.
std::optional<Symbol> compute(OpKind kind, Symbols operands);
// `int(x)` or `float(x)`.
std::optional<Symbol> convert(const Symbol& x, DType dtype);
// Of ints. Unlike `compute`, it does not trust that a product of sizes fits.
std::optional<Symbol> exact_product(const Symbols& factors);

// `a if test else b`, with no guard where the two have one dtype.
Symbol select(const Symbol& test, const Symbol& a, const Symbol& b);

// As `compute`, but throws Untraceable where that gives nothing.
Symbol apply(OpKind kind, Symbols operands);

inline Symbol operator+(const Symbol& a, const Symbol& b) { return apply(OpKind::Add, {a, b}); }
inline Symbol operator-(const Symbol& a, const Symbol& b) { return apply(OpKind::Sub, {a, b}); }
inline Symbol operator*(const Symbol& a, const Symbol& b) { return apply(OpKind::Mul, {a, b}); }
inline Symbol operator%(const Symbol& a, const Symbol& b) { return apply(OpKind::Mod, {a, b}); }
inline Symbol operator&(const Symbol& a, const Symbol& b) { return apply(OpKind::And, {a, b}); }
inline Symbol operator|(const Symbol& a, const Symbol& b) { return apply(OpKind::Or, {a, b}); }
inline Symbol operator==(const Symbol& a, const Symbol& b) { return apply(OpKind::Eq, {a, b}); }
inline Symbol operator!=(const Symbol& a, const Symbol& b) { return apply(OpKind::Ne, {a, b}); }
inline Symbol operator<(const Symbol& a, const Symbol& b) { return apply(OpKind::Lt, {a, b}); }
inline Symbol operator<=(const Symbol& a, const Symbol& b) { return apply(OpKind::Le, {a, b}); }
inline Symbol operator>(const Symbol& a, const Symbol& b) { return b < a; }
inline Symbol operator>=(const Symbol& a, const Symbol& b) { return b <= a; }
inline Symbol floor_div(const Symbol& a, const Symbol& b) {
  return apply(OpKind::FloorDiv, {a, b});
}
inline Symbol minimum(const Symbol& a, const Symbol& b) { return select(b < a, b, a); }
inline Symbol maximum(const Symbol& a, const Symbol& b) { return select(b > a, b, a); }

Symbol product(std::span<const Symbol> factors);

// Whether the guards so far make them equal. It adds none.
bool are_identical(const Symbol& a, const Symbol& b);

// How it follows from the arguments, as text that is equal from one trace to the next.
std::string formula_of(const Symbol& x);

}  // namespace tile::host
