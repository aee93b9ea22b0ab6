// Pieces of Python source.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/ir/scalar.h"

namespace tile {

struct PyExpression {
  // How tightly the outermost operator binds.
  enum Binding : uint8_t { kChoice, kComparison, kBits, kSum, kProduct, kPrefix, kAtom };

  std::string text;
  Binding binding = kAtom;

  // With parentheses, if it binds less tightly than that.
  std::string within(int least) const { return binding < least ? "(" + text + ")" : text; }
};

using PyExpressions = std::vector<PyExpression>;

PyExpression call(std::string_view function, const PyExpressions& arguments);
PyExpression method(const PyExpression& object, std::string_view name,
                    const PyExpressions& arguments);
// `sign` is one of Python's binary operators, other than **, `and` and `or`.
PyExpression infix(const PyExpression& left, std::string_view sign, const PyExpression& right);
PyExpression prefix(std::string_view sign, const PyExpression& operand);

// The operator with which Python and its array libraries spell the op; empty if there is none.
// Integer division is not among them, since they differ in how it rounds.
std::string_view sign_of(OpKind kind, DType operand);

PyExpression py_tuple(const PyExpressions& items);
PyExpression py_tuple(const Ints& items);

// Python's own bool, int or float.
PyExpression py_number(Scalar value, DType dtype);

// What NumPy and ml_dtypes call it.
std::string numpy_name(DType dtype);

// A literal on one line, whatever the text holds. Bytes that are not UTF-8 become U+FFFD.
PyExpression quoted(std::string_view text);

// Whether the name stands in the source as a whole word, and not as an attribute.
bool mentions(std::string_view source, std::string_view name);

}  // namespace tile
