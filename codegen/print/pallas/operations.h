// How JAX spells the ops that compute.
#pragma once

#include "codegen/print/python/printer.h"

namespace tile::pallas {

class OperationPrinter : public PythonPrinter {
 protected:
  explicit OperationPrinter(const Function& function);

  PyExpression constant(Scalar value, DType dtype) override;
  PyExpression permute(const PyExpression& tile, const Ints& order) override;
  PyExpression reshape(const PyExpression& tile, const Ints& shape) override;
  PyExpression compute(const Op& op) override;
  void print_for(ForOp loop) override;
  void print_if(const Op& op) override;
  void print_yield(const Op& op) override;

  // An integer scalar, from nothing but params and the indices of the grid.
  PyExpression spelled_out(const Value* value);
  // For the launcher: a scalar in NumPy, which has the 64-bit floats that a TPU lacks.
  PyExpression on_the_host(const Value* value);

  static std::string type_of(DType dtype);

 private:
  using Spelling = std::function<PyExpression(const Value*)>;

  PyExpression elementwise(const Op& op, const Spelling& spell);
  PyExpression divide(const Op& op, const PyExpressions& operands);
  PyExpression cast(const PyExpression& value, DType from, DType to);
  PyExpression reduce(const Op& op);
  PyExpression print_closure(const std::string& name, const Block& block);
  void assign_results(const Op& op, const PyExpression& tuple);
};

}  // namespace tile::pallas
