#include "codegen/print/tileir/print.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/legalize/boxes.h"
#include "codegen/print/python/printer.h"
#include "embedded/preludes.h"

namespace tile::tileir {
namespace {

PyExpression type_of(DType dtype) { return {"ct." + numpy_name(dtype)}; }

class Printer final : PythonPrinter {
 public:
  explicit Printer(const Function& function)
      : PythonPrinter(function, "ct", embedded::tileir_helpers_py), grid_(grid_of(function)) {}

  SourceKernel run() {
    const auto is_computed_on = [](const Op* user) { return !user->is(OpKind::Tensor); };
    std::vector<std::string> parameters;
    PyExpressions arguments;
    Values numbers;
    Values tensors;
    for (const Op* op : find_all(*function_.body, OpKind::Tensor)) {
      tensors.push_back(op->result());
      const PyExpression array{name_of(op->operand(0))};
      bind(op->result(), array);
      parameters.push_back(array.text +
                           (op->attributes.flag("wide") ? ": ct.IndexedWithInt64" : ""));
      arguments.push_back(helper("_array", {array}));
    }
    for (const Op* op : function_.params()) {
      Value* value = op->result();
      if (!value->type.is_scalar() || std::ranges::none_of(uses_.of(value), is_computed_on))
        continue;
      numbers.push_back(value);
      const PyExpression number{name_of(value)};
      const bool is_short = value->dtype() == DType::I32 || value->dtype() == DType::F32;
      parameters.push_back(number.text + (is_short ? "" : ": ct.ScalarInt64"));
      arguments.push_back(is_short ? number : helper("_as_int64", {number}));
    }

    const std::string kernel = fresh_name(function_.name + "_kernel");
    line("@ct.kernel");
    define_function(kernel, parameters, [&] {
      for (const Value* number : numbers) receive(number);
      print_ops(*function_.body);
      const Value* program = grid_->body().argument(0);
      assign(program, cast({"ct.bid(0)"}, DType::I32, program->dtype()));
      print_ops(grid_->body());
    });
    end_definition();
    return finish([&] {
      const std::string device = tensors.empty() ? "None" : use(tensors[0]).text + ".device";
      line(helper("_launch",
                  {{kernel}, host_expression(grid_->operand(0)), {device}, py_tuple(arguments)})
               .text);
    });
  }

 private:
  void receive(const Value* param) {
    const DType dtype = param->dtype();
    const PyExpression given = use(param);
    const int64_t divisor = param->op->attributes.integer("multiple_of", 1);
    if (dtype == DType::F64) {
      assign(param, call("ct.bitcast", {given, type_of(dtype)}));
    } else if (dtype != DType::I32 && dtype != DType::F32 && dtype != DType::I64) {
      assign(param, cast(given, DType::I64, dtype));
    } else if (divisor > 1) {
      assign(param, call("ct.assume_divisible_by", {given, {cat(divisor)}}));
    }
  }

  PyExpression constant(Scalar value, DType dtype) override {
    return call(type_of(dtype).text, {py_number(value, dtype)});
  }

  PyExpression range_of(ForOp loop) override {
    if (loop.index()->dtype() == DType::I32) return PythonPrinter::range_of(loop);
    return call("range", {use(loop.begin()), use(loop.end()), use(loop.step())});
  }

  PyExpression compute(const Op& op) override {
    if (is_elementwise(op.kind)) return elementwise(op);
    Op* access = op.position->get();
    if (is_box_access(access)) return move_box({access});
    if (is_indexed_access(access)) return move_elements({access});
    switch (op.kind) {
      case OpKind::Iota:
        return call("ct.arange", {{cat(op.result()->type.size(0))},
                                  {"dtype=" + type_of(op.result()->dtype()).text}});
      case OpKind::Reduce: return reduce(op);
      case OpKind::Dot: return dot(op);
      case OpKind::Assert: {
        const bool is_placed = op.location.line != 0;
        const std::string place =
            is_placed ? cat(function_.files.at(op.location.file), ":", op.location.line, ": ") : "";
        return call("ct.assert_",
                    {use(op.operand(0)), quoted(place + op.attributes.text("message"))});
      }
      case OpKind::Print: throw Unsupported("Tile IR cannot print lane by lane.", op.location);
      case OpKind::Asm: throw Unsupported("Tile IR takes no inline assembly.", op.location);
      default: TILE_FAIL("Tile IR has no ", tile::name_of(op.kind));
    }
  }

  static PyExpression cast(const PyExpression& value, DType from, DType to) {
    if (from == to) return value;
    if (to == DType::Bool) return infix(value, "!=", {"0"});
    // A float that is out of range would not wrap, and a bool must not count as -1.
    const bool is_two_steps =
        (is_float(from) && is_int(to) && bytes_of(to) < 4) || (from == DType::Bool && is_float(to));
    return call("ct.astype", {is_two_steps ? cast(value, from, DType::I32) : value, type_of(to)});
  }

  PyExpression elementwise(const Op& op) {
    const DType dtype = op.operands.back()->dtype();
    // These are the dtypes of Python's own numbers.
    const bool may_be_weak = (dtype == DType::I32 || dtype == DType::F32) &&
                             op.operands.size() == 2 &&
                             !std::ranges::all_of(op.operands, is_constant);
    PyExpressions in;
    for (const Value* x : op.operands) in.push_back(may_be_weak ? use_weakly(x) : use(x));
    const bool is_fast = dtype == DType::F32 && function_.attributes.flag("fast_math");
    const auto with = [&](bool is_wanted, const char* option) {
      if (is_wanted) in.push_back({option});
      return in;
    };
    switch (op.kind) {
      case OpKind::Div:
        if (!is_float(dtype)) return divide(op, in);
        return is_fast ? call("ct.truediv", with(true, "rounding_mode=ct.RoundingMode.FULL"))
                       : infix(in[0], "/", in[1]);
      case OpKind::Rem:
        return is_float(dtype) ? helper("_fmod", typed_operands(op)) : divide(op, in);
      case OpKind::FloorDiv:
      case OpKind::Mod: return divide(op, in);
      case OpKind::Min: return call("ct.minimum", with(is_float(dtype), "propagate_nan=True"));
      case OpKind::Max: return call("ct.maximum", with(is_float(dtype), "propagate_nan=True"));
      case OpKind::Exp2: return call("ct.exp2", with(is_fast, "flush_to_zero=True"));
      case OpKind::Fma: return infix(infix(in[0], "*", in[1]), "+", in[2]);
      case OpKind::Neg: return prefix("-", in[0]);
      case OpKind::Not: return prefix("~", in[0]);
      case OpKind::Select: return call("ct.where", in);
      case OpKind::Cast: return cast(in[0], dtype, op.result()->dtype());
      case OpKind::Bitcast: return call("ct.bitcast", {in[0], type_of(op.result()->dtype())});
      case OpKind::Erf:
      case OpKind::Trunc:
      case OpKind::Round:
      case OpKind::Expm1:
      case OpKind::Log1p: return helper(cat("_", tile::name_of(op.kind)), in);
      default: break;
    }
    const std::string_view sign = sign_of(op.kind, dtype);
    return sign.empty() ? call(cat("ct.", tile::name_of(op.kind)), in) : infix(in[0], sign, in[1]);
  }

  PyExpressions typed_operands(const Op& op) { return {use(op.operand(0)), use(op.operand(1))}; }

  PyExpression divide(const Op& op, const PyExpressions& operands) {
    const bool is_quotient = op.is(OpKind::Div, OpKind::FloorDiv);
    const bool floors =
        op.is(OpKind::FloorDiv, OpKind::Mod) || is_unsigned_int(op.result()->dtype());
    if (op.attributes.flag("natural") || (floors && constant_int(op.operand(1)).value_or(0) != 0))
      return infix(operands[0], is_quotient ? "//" : "%", operands[1]);
    const char* name =
        floors ? (is_quotient ? "_floordiv" : "_mod") : (is_quotient ? "_div" : "_rem");
    return helper(name, typed_operands(op));
  }

  PyExpression reduce(const Op& op) {
    const std::string& combine = op.attributes.text("combine");
    PyExpressions in{use_whole(op.operand(0)), {cat(op.attributes.integer("dim"))}};
    const DType dtype = op.result()->dtype();
    if (combine == "and" || combine == "or") {
      const Scalar identity = identity_of(combine == "and" ? OpKind::And : OpKind::Or, dtype);
      return call("ct.reduce", {in[0],
                                in[1],
                                {cat("lambda a, b: a ", combine == "and" ? "&" : "|", " b")},
                                py_number(identity, dtype)});
    }
    if (combine == "add" || combine == "mul")
      return call(combine == "add" ? "ct.sum" : "ct.prod", in);
    if (is_float(dtype)) in.push_back({"propagate_nan=True"});
    return call("ct." + combine, in);
  }

  PyExpression dot(const Op& op) {
    const DType dtype = op.operand(0)->dtype();
    const DType sum = op.result()->dtype();
    PyExpressions in = use_whole(op.operands);
    const bool has_unit = is_float(dtype) ? sum == (dtype == DType::F64 ? dtype : DType::F32)
                                          : bytes_of(dtype) == 1 && sum == DType::I32;
    if (!has_unit || dtype == DType::Bool) return helper("_plain_dot", in);
    if (is_tf32(&op)) {
      for (const int i : {0, 1}) in[i] = call("ct.astype", {in[i], {"ct.tfloat32"}});
    }
    const int rank = op.result()->type.rank();
    if (rank <= 3) return call("ct.mma", in);
    for (int i = 0; i < 3; ++i) {
      const Type& type = op.operand(i)->type;
      in[i] = reshape(in[i], {-1, type.size(rank - 2), type.size(rank - 1)});
    }
    return reshape(call("ct.mma", in), shape_of(op.result()));
  }

  PyExpression move_box(BoxAccess box) {
    TILE_CHECK(is_straight(box) && !box.mask(), "a box that is not a plain tile");
    PyExpressions index;
    Ints shape;
    for (int dim = 0; dim < box.tensor().rank(); ++dim) {
      shape.push_back(std::max<int64_t>(run_of(box, dim), 1));
      const PyExpression origin = use_weakly(box.origin(dim));
      const bool is_same = shape.back() == 1 || origin.text == "0";
      index.push_back(is_same ? origin : infix(origin, "//", {cat(shape.back())}));
    }
    if (shape.empty()) {  // The launcher gives it a dimension.
      shape.push_back(1);
      index.push_back({"0"});
    }
    const PyExpression array = use(box.op->operand(0));
    const Ints own = shape_of(box.value());
    if (box.op->is(OpKind::Store)) {
      const PyExpression tile = use_whole(box.value());
      return call("ct.store", {array, py_tuple(index), own == shape ? tile : reshape(tile, shape)});
    }
    const PyExpression tile = call(
        "ct.load", {array, py_tuple(index), py_tuple(shape), {"padding_mode=ct.PaddingMode.ZERO"}});
    return own == shape ? tile : reshape(tile, own);
  }

  PyExpression move_elements(IndexedAccess access) {
    const Op& op = *access.op;
    const auto rank = [](const Value* value) { return value->type.rank(); };
    const Ints shape =
        shape_of(op.results.empty() ? std::ranges::max(op.operands, {}, rank) : op.result());
    PyExpressions indices;
    Ints reached(shape.size(), 0);
    for (int dim = 0; dim < access.tensor().rank(); ++dim) {
      indices.push_back(use(access.index(dim)));
      const Ints held = held_shape(access.index(dim));
      for (size_t i = 0; i < held.size(); ++i) reached[i] = std::max(reached[i], held[i]);
    }
    if (indices.empty()) indices.push_back({"0"});
    // The indices alone decide the shape.
    if (reached != shape) indices[0] = broadcast(indices[0], shape);
    const bool is_masked = constant_int(access.mask()) != 1;
    const PyExpression array = use(op.operand(0));
    if (op.is(OpKind::Atomic)) {
      // It has no mask, but leaves out what lies outside the array.
      if (is_masked) indices[0] = call("ct.where", {use(access.mask()), indices[0], {"-1"}});
      return atomic(access, {array, py_tuple(indices)});
    }
    PyExpressions in{array, py_tuple(indices)};
    if (op.is(OpKind::Scatter)) in.push_back(use(access.value()));
    if (is_masked) in.push_back({"mask=" + use(access.mask()).text});
    in.push_back({"check_bounds=False"});
    return call(op.is(OpKind::Gather) ? "ct.gather" : "ct.scatter", in);
  }

  PyExpression atomic(IndexedAccess access, PyExpressions in) {
    const Op& op = *access.op;
    const std::string& combine = op.attributes.text("combine");
    const DType dtype = access.tensor().dtype();
    const bool adds_floats = combine == "add" && is_float(dtype);
    const bool is_known = bytes_of(dtype) >= (adds_floats ? 2 : 4) &&
                          (is_int(dtype) || (combine != "min" && combine != "max"));
    if (!is_known) {
      throw Unsupported(cat("Tile IR has no atomic ", combine, " of ", tile::name_of(dtype), "."),
                        op.location);
    }
    if (access.expected()) in.push_back(use(access.expected()));
    in.push_back(use(access.value()));
    std::string order = op.attributes.text("order");
    std::ranges::transform(order, order.begin(), [](unsigned char c) { return std::toupper(c); });
    in.push_back({"memory_order=ct.MemoryOrder." + order});
    return call("ct.atomic_" + combine, in);
  }

  const Op* grid_;
};

}  // namespace

SourceKernel print(const Function& function) { return Printer(function).run(); }

}  // namespace tile::tileir
