// The base of the printers of Python source. It decides nothing about a kernel.
#pragma once

#include <set>
#include <unordered_map>

#include "codegen/ir/ir.h"
#include "codegen/ir/names.h"
#include "codegen/ir/rewrite.h"
#include "codegen/print/python/source_kernel.h"
#include "codegen/print/python/text.h"

namespace tile {

// Values are broadcast as late as possible, as in NumPy. So the expression of a tile may be a
// scalar, or have size 1 along a dimension in which the tile does not vary: see `held_shape`.
class PythonPrinter {
 public:
  virtual ~PythonPrinter() = default;

 protected:
  // The prelude is a Python module whose pieces are two empty lines apart. The first holds the
  // imports, and each other one a function, a class or a constant. Both arguments must outlive
  // this. `library` is what the prelude calls the module of arrays, such as "tl".
  PythonPrinter(const Function& function, std::string library, std::string_view prelude,
                std::string_view reserved = "");

  // ---- What a language gives ----

  // A scalar that has this dtype in any context.
  virtual PyExpression constant(Scalar value, DType dtype) = 0;
  // An op that computes. Without results it is a statement, or empty; with several, a tuple.
  virtual PyExpression compute(const Op& op) = 0;

  // These call the library's broadcast_to, permute and reshape.
  PyExpression broadcast(const PyExpression& value, const Ints& shape);
  virtual PyExpression permute(const PyExpression& tile, const Ints& order);
  // Only ever removes dimensions of size 1, but may remove all.
  virtual PyExpression reshape(const PyExpression& tile, const Ints& shape);

  // These print Python's own statements. A block's `yield` assigns to the results of its op.
  virtual void print_for(ForOp loop);
  virtual void print_if(const Op& op);
  virtual void print_yield(const Op& op);
  virtual PyExpression range_of(ForOp loop);
  virtual PyExpression full(Scalar value, DType dtype, const Ints& shape);
  // Adds dimensions of size 1 where `dims` is -1, by indexing with None.
  virtual PyExpression unsqueeze(const PyExpression& tile, const Ints& dims);

  // ---- Values ----

  const std::string& name_of(const Value* value);
  std::string fresh_name(const std::string& wanted);
  // From now on, this text stands for the value.
  void bind(const Value* value, PyExpression expression);
  // Gives the value a variable.
  void assign(const Value* value, const PyExpression& expression);

  PyExpression use(const Value* value);
  PyExpression use_whole(const Value* value);
  PyExpressions use_whole(const Values& values);
  // A plain number for a constant, where the context gives it its dtype.
  PyExpression use_weakly(const Value* value);
  // The shape of what `use` gives: empty, or of the value's rank.
  Ints held_shape(const Value* value) const;
  static Ints shape_of(const Value* value);

  // Plain Python of the params, for an integer that the launcher needs.
  PyExpression host_expression(const Value* value);
  PyExpression host_tuple(const Values& values);

  // ---- Text ----

  void line(const std::string& text);
  // Prints `header`, and then what `body` prints, indented.
  void nest(const std::string& header, const std::function<void()>& body);
  // Each with a comma after it, on as few lines as read well.
  void list_items(const std::vector<std::string>& items);
  void define_function(const std::string& name, const std::vector<std::string>& parameters,
                       const std::function<void()>& body);
  // But for params, tensors and the grid, which are the language's to print.
  void print_ops(const Block& block);
  // Puts that piece of the prelude into the file, with those that it mentions. Gives the name.
  std::string require(std::string_view name);
  // A call of that piece.
  PyExpression helper(std::string_view name, const PyExpressions& arguments);
  // Makes a definition of the lines so far.
  void end_definition();
  // Prints the launcher, whose parameters have the names of the params, and ends the file.
  SourceKernel finish(const std::function<void()>& launcher_body);

  const Function& function_;
  const Uses uses_;

 private:
  void print_op(Op& op);
  void define(const Value* value, const PyExpression& expression);
  PyExpression arrange(const Op& op);
  void mark_source(const Location& location);
  void name_param(const Value* param);
  SourceKernel::Param describe(const Value* param);

  std::string library_;
  std::vector<std::string_view> prelude_;
  std::set<size_t> required_{0};
  Names names_{"t"};
  std::unordered_map<const Value*, std::string> variables_;
  std::unordered_map<const Value*, PyExpression> bound_;
  mutable std::unordered_map<const Value*, Ints> held_shapes_;
  std::vector<std::string> definitions_;
  std::string lines_;
  std::string last_mark_;
  std::string pending_mark_;
  size_t depth_ = 0;
};

}  // namespace tile
