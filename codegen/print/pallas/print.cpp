// Three functions: the kernel, a function of JAX arrays that calls it, and the launcher.
#include "codegen/print/pallas/print.h"

#include <algorithm>
#include <array>

#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/legalize/boxes.h"
#include "codegen/print/pallas/operations.h"

namespace tile::pallas {
namespace {

int64_t tile_bytes(const Function& function) {
  int64_t most = 0;
  walk(*function.body, [&](const Op* op) {
    for (const auto& result : op->results) most = std::max(most, result->type.elements());
  });
  return kLiveTiles * most * bytes_of(DType::F32);
}

void add_once(std::vector<const Value*>& values, const Value* value) {
  if (!contains(values, value)) values.push_back(value);
}

PyExpression py_list(const std::vector<std::string>& items) {
  return {cat("[", join(items, ", "), "]")};
}

class Printer final : OperationPrinter {
 public:
  Printer(const Function& function, const Windows& windows, const Target& target)
      : OperationPrinter(function), windows_(windows), target_(target), grid_(grid_of(function)) {
    find_sizes();
    find_scalars();
    for (const Window& window : windows.all) refs_.push_back(fresh_name(array_of(window) + "_ref"));
    if (has_op(*function.body, OpKind::Assert)) failure_ = fresh_name("failure_ref");
  }

  SourceKernel run() {
    const std::string name = fresh_name(function_.name + "_on_arrays");
    const std::string interpret = fresh_name("interpret");
    std::vector<std::string> parameters = given_arrays();
    std::vector<std::string> inputs = parameters;
    for (const Value* scalar : scalars_) {
      parameters.push_back(name_of(scalar));
      inputs.push_back(on_the_host(scalar).text);
    }
    std::vector<std::string> sizes;
    for (const Value* size : sizes_) sizes.push_back(name_of(size));
    parameters.insert(parameters.end(), {"*", interpret + "=False"});
    parameters.insert(parameters.end() - 1, sizes.begin(), sizes.end());
    define_function(name, parameters, [&] { print_call(interpret); });
    end_definition();

    std::vector<std::string> outputs;
    for (const Window& window : windows_.all) {
      if (window.is_written) outputs.push_back(array_of(window));
    }
    const auto entry = [](const std::string& size) { return cat('"', size, "\": ", size); };
    return finish([&] {
      print_items(require("_run") + "(",
                  {name, "inputs=" + py_list(inputs).text, "outputs=" + py_list(outputs).text,
                   cat("sizes={", join(sizes, ", ", entry), "}"), "checks=" + py_list(checks_).text,
                   cat("where=(", where(grid_), ")")},
                  ")");
    });
  }

 private:
  // JAX compiles once for each value of a param that decides the grid, a shape or an index map.
  void find_sizes() {
    Values early = grid_->operands;
    for (const Window& window : windows_.all) {
      for (int dim = 0; dim < std::ssize(window.dims); ++dim) {
        early.push_back(TensorOp(window.tensor).size(dim));
        for (const auto& term : window.dims[dim].index.terms) early.push_back(term.first);
      }
    }
    for (const Op* param : function_.params()) {
      const auto uses_it = [&](const Value* value) { return depends_on(value, param->result()); };
      if (std::ranges::any_of(early, uses_it)) sizes_.push_back(param->result());
    }
  }

  // Any other scalar from before the grid goes to the kernel in scalar memory.
  void find_scalars() {
    const auto is_static = [&](const Value* input) {
      return !is_float(input->dtype()) &&
             (!input->defined_by(OpKind::Param) || contains(sizes_, input));
    };
    walk(grid_->body(), [&](const Op* op) {
      for (const Value* value : op->operands) {
        if (value->block() != function_.body.get() || !value->type.is_scalar() ||
            value->defined_by(OpKind::Constant)) {
          continue;
        }
        if (std::ranges::all_of(inputs_of(value), is_static)) {
          bind(value, host_expression(value));
        } else {
          add_once(scalars_, value);
        }
      }
    });
  }

  std::string array_of(const Window& window) { return name_of(TensorOp(window.tensor).pointer()); }

  std::vector<std::string> given_arrays() {
    std::vector<std::string> names;
    for (const Window& window : windows_.all) {
      if (!window.is_overwritten && !contains(names, array_of(window)))
        names.push_back(array_of(window));
    }
    return names;
  }

  std::string where(const Op* op) const {
    const std::string file = op->location.line != 0 ? function_.file_of(op->location) : "";
    return cat(quoted(file).text, ", ", op->location.line);
  }

  void print_items(const std::string& opening, const std::vector<std::string>& items,
                   const std::string& closing) {
    if (items.empty()) return line(opening + closing);
    nest(opening, [&] {
      for (const std::string& item : items) line(item + ",");
    });
    line(closing);
  }

  void print_call(const std::string& interpret) {
    std::vector<std::string> parameters;
    std::vector<std::string> scalars;
    std::array<std::vector<std::string>, 2> described;
    for (const Value* scalar : scalars_) scalars.push_back(name_of(scalar));
    for (const bool is_written : {false, true}) {
      if (is_written) parameters.insert(parameters.end(), scalars.begin(), scalars.end());
      for (size_t i = 0; i < refs_.size(); ++i) {
        if (windows_.all[i].is_written != is_written) continue;
        parameters.push_back(refs_[i]);
        described.at(is_written ? 1 : 0).push_back(describe(windows_.all[i]).text);
      }
    }
    if (!failure_.empty()) parameters.push_back(failure_);

    const std::string kernel = fresh_name(function_.name + "_kernel");
    define_function(kernel, parameters, [&] {
      for (const auto& index : grid_->body().arguments) {
        if (!uses_.of(index.get()).empty())
          assign(index.get(), call("pl.program_id", {{cat(index->index())}}));
      }
      print_ops(grid_->body());
    });
    nest(cat("return ", require("_call_kernel"), "("), [&] {
      line(kernel + ",");
      line(cat("grid=", grid_->operands.empty() ? "(1,)" : host_tuple(grid_->operands).text, ","));
      print_items("reads=[", described[0], "],");
      line(cat("scalars=", py_list(scalars).text, ","));
      print_items("writes=[", described[1], "],");
      line(cat("checks=", failure_.empty() ? "False" : "True", ","));
      line(cat("memory=(", tile_bytes(function_), ", ", target_.shared_bytes, ", (", where(grid_),
               ")),"));
      line(cat("interpret=", interpret, ","));
    });
    line(")");
  }

  PyExpression block_index(const WindowDim& side, const PyExpression& size) {
    PyExpression sum{cat(side.index.constant)};
    for (const auto& [term, coefficient] : side.index.terms) {
      PyExpression part = spelled_out(term);
      if (coefficient != 1) part = infix(part, "*", {cat(coefficient)});
      sum = sum.text == "0" ? part : infix(sum, "+", part);
    }
    return side.is_inside ? sum : helper("_inside", {sum, size, {cat(side.block)}});
  }

  static Ints units_of(const Window& window) {
    return window.dims.empty() ? Ints{0, 1} : window.unit ? Ints{*window.unit} : Ints{};
  }

  PyExpression describe(const Window& window) {
    const TensorOp tensor(window.tensor);
    PyExpressions sizes;
    PyExpressions block;
    PyExpressions indices;
    for (const WindowDim& side : window.dims) {
      sizes.push_back(host_expression(tensor.size(std::ssize(sizes))));
      indices.push_back(block_index(side, sizes.back()));
      PyExpressions rules{sizes.back(), {cat(side.multiple)}};
      if (side.least > side.multiple) rules.push_back({cat(side.least)});
      block.push_back(side.block != 0 ? PyExpression{cat(side.block)} : helper("_whole", rules));
    }
    for (const int64_t unit : units_of(window)) {
      block.insert(block.begin() + unit, {"1"});
      indices.insert(indices.begin() + unit, {"0"});
    }
    const auto named = [&](const auto& index) { return name_of(index.get()); };
    const std::string program =
        grid_->operands.empty() ? "_" : join(grid_->body().arguments, ", ", named);
    PyExpressions arguments{
        quoted(window.tensor->name),
        window.is_overwritten
            ? call("jax.ShapeDtypeStruct", {py_tuple(sizes), {"jnp." + type_of(tensor.dtype())}})
            : PyExpression{array_of(window)},
        py_tuple(block),
        {cat("lambda ", program, ": ", py_tuple(indices).text)}};
    if (!units_of(window).empty())
      arguments.push_back({"units=" + py_tuple(units_of(window)).text});
    if (window.is_written) arguments.push_back({cat("owners=", window.owners)});
    return helper("_Window", arguments);
  }

  PyExpression compute(const Op& op) override {
    if (op.is(OpKind::Load, OpKind::Store)) return access({op.position->get()});
    if (!op.is(OpKind::Assert)) return OperationPrinter::compute(op);
    checks_.push_back(cat("(",
                          op.attributes.flag("unsupported") ? "\"unsupported\"" : "\"assertion\"",
                          ", ", quoted(op.attributes.text("message")).text, ", ", where(&op), ")"));
    return helper("_check", {{failure_}, {cat(checks_.size() - 1)}, use(op.operand(0))});
  }

  // What the hardware can address is a plain subscript. The rest goes through `read` and `write`.
  PyExpression access(BoxAccess box) {
    TILE_CHECK(is_straight(box), "a box that is not straight");
    const Placement& placement = windows_.placements.at(box.op);
    const Window& window = windows_.all[placement.window];
    const int rank = box.tensor().rank();
    const bool is_plain = !box.mask() && box.rank() > 0 && box.dims().back() == rank - 1 &&
                          window.unit != rank && !contains(placement.reaches, Reach::Shifted);
    PyExpressions places;
    for (int dim = 0; dim < rank; ++dim) {
      const int64_t lanes = run_of(box, dim);
      const PyExpression origin = use_weakly(box.origin(dim));
      const PyExpressions range{origin, {cat(std::max<int64_t>(lanes, 1))}};
      if (placement.reaches[dim] == Reach::Shifted) {
        places.push_back(helper("_Shifted", range));
      } else if (is_plain && lanes == 0) {
        places.push_back(origin);
      } else if (is_plain && origin.text == "0" && lanes == window.dims[dim].block) {
        places.push_back({":"});
      } else {
        places.push_back(call(constant_int(box.origin(dim)) ? "pl.ds" : require("_at"), range));
      }
    }
    for (const int64_t unit : units_of(window))
      places.insert(places.begin() + unit, {is_plain ? "0" : "pl.ds(0, 1)"});

    const PyExpression ref{refs_[placement.window]};
    const PyExpression subscript{
        cat(ref.text, "[", join(places, ", ", std::mem_fn(&PyExpression::text)), "]")};
    if (box.op->is(OpKind::Load)) {
      return is_plain ? subscript
                      : helper("_read", {ref, py_tuple(places), py_tuple(shape_of(box.value()))});
    }
    if (is_plain) return {cat(subscript.text, " = ", use_whole(box.value()).text)};
    PyExpressions arguments{ref, py_tuple(places), use_whole(box.value())};
    if (box.mask()) arguments.push_back(use(box.mask()));
    return helper("_write", arguments);
  }

  const Windows& windows_;
  const Target& target_;
  const Op* grid_;
  std::vector<const Value*> sizes_;
  std::vector<const Value*> scalars_;
  std::vector<std::string> refs_;  // One for each window.
  std::string failure_;            // The ref that names a failed assertion, if there are any.
  std::vector<std::string> checks_;
};

}  // namespace

SourceKernel print(const Function& function, const Windows& windows, const Target& target) {
  return Printer(function, windows, target).run();
}

}  // namespace tile::pallas
