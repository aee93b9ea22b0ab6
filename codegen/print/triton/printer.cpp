#include "codegen/print/triton/printer.h"

#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/ir/scalar_program.h"
#include "embedded/preludes.h"

namespace tile {
namespace {

// Triton's launch mixes a kernel's parameters with its own variables and options.
constexpr std::string_view kWordsOfTheLaunch =
    "backend options params specialization specialize_impl num_warps num_stages num_ctas maxnreg "
    "debug instrumentation_mode enable_fp_fusion waves_per_eu";

// Threads that an SM runs at once.
constexpr int64_t kResidentThreads = 2048;
constexpr int64_t kLongestWarpGather = 128;

// Whether the index counts 0, 1, 2... along `dim`.
bool is_own_lane(const Value* index, int dim) {
  const Op* arrange = index->defined_by(OpKind::Arrange);
  return arrange && arrange->operand(0)->defined_by(OpKind::Iota) &&
         arrange->attributes.ints("dims")[dim] == 0;
}

// Triton can fuse a persistent loop with the one loop of dots inside, and so overlap the loads of
// a tile with the end of the one before.
bool can_flatten(ForOp loop) {
  const std::vector<Op*> inner = find_all(loop.op->body(), OpKind::For);
  return loop.step()->defined_by(OpKind::BlockCount) && inner.size() == 1 &&
         inner[0]->parent == &loop.op->body() &&
         find_all(inner[0]->body(), OpKind::Dot).size() == 1 &&
         is_host_scalar(inner[0]->operand(0)) && is_host_scalar(inner[0]->operand(1)) &&
         !ForOp{inner[0]}.is_while();
}

// Such as the masked end of a split loop, whose pipeline would never fill.
bool is_short(ForOp loop) {
  return provably_at_most(Affine::of(loop.end()),
                          Affine::of(loop.begin()) + Affine::of(loop.step()) * 2);
}

// LLVM would multiply in the narrow dtype, fuse that with an addition, and so lose the rounding.
bool reuses_rounded_product(const Block& body) {
  return std::ranges::any_of(find_all(body, OpKind::Cast), [](const Op* widening) {
    const Op* rounding = widening->operand(0)->defined_by(OpKind::Cast);
    return rounding && is_narrow_float(rounding->result()->dtype()) &&
           rounding->operand(0)->defined_by(OpKind::Mul);
  });
}

// Triton wants ASCII, and puts it into a format string.
std::string printable(const std::string& text) {
  return join(text, "", [](char letter) {
    return letter == '%' ? std::string("%%") : cat(letter >= ' ' && letter < 127 ? letter : '?');
  });
}

}  // namespace

TritonPrinter::TritonPrinter(const Function& function, const Config& config, const Target& target)
    : PythonPrinter(function, "tl", embedded::triton_prelude_py, kWordsOfTheLaunch),
      config_(config),
      target_(target),
      is_fast_(function.attributes.flag("fast_math")) {}

SourceKernel TritonPrinter::run() {
  const std::string kernel = fresh_name("tile_" + function_.name);
  print_kernel(kernel);
  end_definition();
  return finish([&] { print_launch(kernel); });
}

void TritonPrinter::print_kernel(const std::string& name) {
  walk(*function_.body, [&](Op* op) {
    if (is_box_access(op) && config_.indexing == static_cast<int64_t>(Indexing::Descriptor)) {
      descriptor_for({op});
    }
  });
  std::vector<std::string> parameters;
  for (const Op* param : function_.params()) {
    const Value* value = param->result();
    const bool is_address = param->attributes.flag("anywhere");
    const std::string type = type_of(is_address ? DType::I64 : value->dtype()).text;
    parameters.push_back(name_of(value) +
                         (value->type.is_scalar() || is_address ? ": " + type : ""));
    if (is_address) {
      bind(value,
           method({name_of(value)}, "to", {call("tl.pointer_type", {type_of(value->dtype())})}));
    }
  }
  for (const Descriptor& each : descriptors_) parameters.push_back(each.name);
  line("@triton.jit");
  define_function(name, parameters, [&] {
    print_ops(*function_.body);
    const Block& program = grid_of(function_)->body();
    if (!uses_.of(program.argument(0)).empty()) assign(program.argument(0), {"tl.program_id(0)"});
    print_ops(program);
  });
}

PyExpression TritonPrinter::argument(const Value* param) {
  const PyExpression name{name_of(param)};
  const bool is_bytes = is_emulated(param->dtype()) && !param->op->attributes.flag("anywhere");
  return is_bytes ? method(name, "view", {{"torch.uint8"}}) : name;
}

void TritonPrinter::print_launch(const std::string& kernel) {
  const Block& body = *function_.body;
  PyExpression programs = host_expression(grid_of(function_)->operand(0));
  if (function_.attributes.flag("persistent")) {
    const int64_t threads = config_.num_warps * target_.warp_size;
    const int64_t each = has_op(body, OpKind::Dot) ? 1 : kResidentThreads / threads;
    programs = call("min", {programs, {cat(target_.num_sms * each)}});
  }
  std::vector<std::string> arguments;
  for (const Op* param : function_.params()) arguments.push_back(argument(param->result()).text);
  std::vector<std::string> options{cat("num_warps=", config_.num_warps),
                                   cat("num_stages=", config_.num_stages)};
  if (target_.dialect == Dialect::Hip) {
    if (config_.waves_per_eu > 0) options.push_back(cat("waves_per_eu=", config_.waves_per_eu));
    if (config_.matrix_instr_nonkdim > 0) {
      options.push_back(cat("matrix_instr_nonkdim=", config_.matrix_instr_nonkdim));
    }
  } else if (!is_fast_) {
    options.emplace_back("enable_reflect_ftz=False");
  }
  if (function_.attributes.has("most_registers"))
    options.push_back(cat("maxnreg=", function_.attributes.integer("most_registers")));
  if (!is_fast_ && reuses_rounded_product(body)) options.emplace_back("enable_fp_fusion=False");
  // Integers wrap here, even where TRITON_DEBUG asks for checks.
  options.emplace_back("sanitize_overflow=False");
  if (has_op(body, OpKind::Assert)) options.emplace_back("debug=True");
  nest(cat(kernel, "[", py_tuple({programs}).text, "]("), [&] {
    list_items(arguments);
    for (const Descriptor& each : descriptors_) line(each.source + ",");
    list_items(options);
  });
  line(")");
}

PyExpression TritonPrinter::range_of(ForOp loop) {
  const auto bound = [&](const Value* value) {
    return value->dtype() == DType::I32 ? use_weakly(value) : use(value);
  };
  PyExpressions arguments{bound(loop.begin()), bound(loop.end()), bound(loop.step())};
  const Block& body = loop.op->body();
  // A pipeline would load before the store that a barrier orders it after.
  if (has_op(body, OpKind::Barrier) || (config_.num_stages > 1 && is_short(loop))) {
    arguments.push_back({"num_stages=1"});
  } else if (can_flatten(loop)) {
    arguments.push_back({"flatten=True"});
  } else if (config_.num_stages > 1 && !has_op(*function_.body, OpKind::Dot) &&
             !has_op(body, OpKind::For)) {
    arguments.push_back({cat("num_stages=", config_.num_stages)});  // Else only dots are fed early.
  }
  return call(arguments.size() > ForOp::kBounds ? "tl.range" : "range", arguments);
}

PyExpression TritonPrinter::compute(const Op& op) {
  Op* access = op.position->get();
  switch (op.kind) {
    case OpKind::Iota: {
      const PyExpression lanes = call("tl.arange", {{"0"}, {cat(op.result()->type.size(0))}});
      return cast(lanes, DType::I32, op.result()->dtype());
    }
    case OpKind::BlockCount: return {"tl.num_programs(0)"};
    case OpKind::Barrier: return {"tl.debug_barrier()"};
    case OpKind::Pick: return pick(op);
    case OpKind::Scan:
    case OpKind::Reduce: return reduce(op);
    case OpKind::Dot: return dot(op);
    case OpKind::Load:
    case OpKind::Store: return move_block({access});
    case OpKind::Gather:
    case OpKind::Scatter: return move_lanes({access});
    case OpKind::Atomic: return atomic({access});
    case OpKind::Assert:
    case OpKind::Print:
    case OpKind::Asm: return escape(op);
    default: return elementwise(op);
  }
}

PyExpression TritonPrinter::pick(const Op& op) {
  const Ints from = shape_of(op.operand(0));
  const Ints to = shape_of(op.result());
  const auto clamped = [&](int64_t dim) {
    return helper("_clamp", {use(op.operand(1 + dim)), {cat(from[dim])}});
  };
  Ints moved;
  for (int dim = 0; dim < std::ssize(from); ++dim) {
    const bool stays =
        from.size() == to.size() && from[dim] == to[dim] && is_own_lane(op.operand(1 + dim), dim);
    if (!stays) moved.push_back(dim);
  }
  const PyExpression tile = use_whole(op.operand(0));
  // Triton gathers along one dimension within a warp. It aborts on more indices than elements.
  if (from.size() == to.size() && moved.size() == 1 && to[moved[0]] <= from[moved[0]] &&
      from[moved[0]] <= kLongestWarpGather) {
    return helper("_pick", {tile, broadcast(clamped(moved[0]), to), {cat(moved[0])}});
  }
  PyExpression place = clamped(0);
  for (int64_t dim = 1; dim < std::ssize(from); ++dim) {
    place = infix(infix(place, "*", {cat(from[dim])}), "+", clamped(dim));
  }
  return helper("_take", {tile, to.empty() ? place : broadcast(place, to)});
}

PyExpression TritonPrinter::escape(const Op& op) {
  PyExpressions values = use_whole(op.operands);
  if (op.is(OpKind::Assert)) {
    const std::string path = function_.file_of(op.location);
    const std::string text =
        cat(op.attributes.text("message"), " [", path, ":", op.location.line, "]");
    return call("tl.device_assert", {values[0], quoted(text)});
  }
  if (op.is(OpKind::Print)) {
    const PyExpression is_live = helper("_any", {values[0]});
    values[0] = quoted(printable(op.attributes.text("prefix")));
    nest(cat("if ", is_live.text, ":"), [&] { line(call("tl.device_print", values).text); });
    return {};
  }
  PyExpressions types;
  for (const Value* result : op.result_values()) types.push_back(type_of(result->dtype()));
  return call("tl.inline_asm_elementwise",
              {quoted(op.attributes.text("text")),
               quoted(op.attributes.text("constraints")),
               py_tuple(values),
               types.size() == 1 ? types[0] : py_tuple(types),
               {op.attributes.flag("pure") ? "is_pure=True" : "is_pure=False"},
               {cat("pack=", op.attributes.integer("pack", 1))}});
}

}  // namespace tile
