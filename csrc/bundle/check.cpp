// What a bundle must satisfy before anything in it is used.
#include <algorithm>
#include <cctype>
#include <set>

#include "codegen/ir/text.h"
#include "codegen/ir/verify.h"
#include "csrc/binary/archive.h"
#include "csrc/bundle/signature.h"

namespace tile {
namespace {

constexpr size_t kLongestName = 1024;

void check_name(std::string_view name, std::string_view others = "_") {
  const auto is_allowed = [&](char letter) {
    return (letter > 0 && std::isalnum(letter) != 0) || others.find(letter) != others.npos;
  };
  require(!name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, is_allowed),
          "a name is empty, too long, or has a character that no name has");
}

bool suits(const Binary& binary, const Bundle::Target& target) {
  return std::holds_alternative<DeviceKernel>(binary) == target.is_cuda() &&
         std::holds_alternative<GpuKernel>(binary) == target.is_simulated();
}

Program verified(const std::string& text) try {
  Program program = parse_program(text);
  verify_host(program);
  return program;
} catch (const std::exception& error) {
  throw Unreadable(cat("it is malformed, or from a newer torch-tile: ", error.what()));
}

void check_example(const Signature& signature, const std::vector<Bundle::Argument>& example,
                   const Program& program) {
  // The rank of each tensor, or a number's dtype.
  using Form = std::variant<size_t, DType>;
  std::vector<Form> given;
  for (size_t i = 0; i < example.size(); ++i) {
    const Signature::Parameter& parameter = signature.parameters[i];
    if (const auto* tensor = std::get_if<Bundle::TensorArgument>(&example[i])) {
      require(!torch_dtype_name(tensor->dtype).empty(), "no dtype is ", tensor->dtype);
      given.emplace_back(tensor->sizes.size());
    } else if (std::holds_alternative<Scalar>(example[i]) &&
               parameter.kind == Operator::Kind::Number) {
      given.emplace_back(parameter.number_dtype());
    }
  }
  const auto form_of = [](Value* x) -> Form {
    if (is_tensor(x)) return Strided{x}.sizes().size();
    return x->dtype();
  };
  const Values arguments = program.arguments();
  require(std::ranges::equal(given, arguments, {}, {}, form_of),
          "a program does not suit its example");
  require(std::ranges::any_of(arguments, is_tensor), "an example has no tensor");
}

void check_variant(const Bundle& bundle, const Signature& signature,
                   const Bundle::Variant& variant) {
  check_index(variant.target, bundle.targets.size(), "target");
  const Bundle::Target& target = bundle.targets[variant.target];
  const Program program = verified(variant.program);
  check_example(signature.flattened(variant.example), variant.example, program);
  for (const int binary : variant.binaries) check_index(binary, bundle.binaries.size(), "binary");
  for (const auto& op : program.body->ops) {
    const Attributes& given = op->attributes;
    if (given.has("device")) {
      require(
          given.text("device") == "cpu" || (given.text("device") == "cuda:0" && target.is_cuda()),
          "a program uses another device than its own or the CPU");
    } else if (op->is(OpKind::Aten)) {
      require(given.text("name").starts_with("aten::") && !op->body().ops.empty(),
              "a call is not to ATen");
      check_name(given.text("name"), "_:");
      if (!given.text("overload").empty()) check_name(given.text("overload"));
    } else if (op->is(OpKind::Launch)) {
      check_index(given.integer("kernel"), variant.binaries.size(), "kernel");
      const Binary& binary = bundle.binaries[variant.binaries[given.integer("kernel")]];
      require(suits(binary, target) && param_count(binary) == op->operands.size(),
              "a launch does not suit its binary");
    }
  }
  require(suits(variant.outline, signature.results, program.results().size()),
          "a program has the wrong results");
  for (Value* result : program.results()) {
    require(is_tensor(result) && !is_argument(Strided{result}.buffer()),
            "a program returns an argument or a number");
  }
}

}  // namespace

void check_bounds(const Bundle& bundle) {
  require(!bundle.targets.empty(), "it has no target");
  for (const Bundle::Target& target : bundle.targets) {
    check_name(target.name, "_-:");
    for (const std::string& feature : target.features) check_name(feature, "_-.");
    require(target.features.empty() == (target.is_cuda() || target.is_simulated()),
            "the features of ", target.name, " are wrong");
  }
  for (const Binary& binary : bundle.binaries) check_bounds(binary);
  std::set<std::string> names;
  for (const Bundle::Operator& exported : bundle.operators) {
    check_name(exported.space);
    check_name(exported.name);
    if (!exported.autocast.empty()) check_name(exported.autocast);
    const std::string name = cat(exported.space, "::", exported.name);
    require(names.insert(name).second, "it has ", name, " twice");
    const Signature signature(exported);
    for (const Bundle::Variant& variant : exported.variants) {
      check_variant(bundle, signature, variant);
    }
  }
}

}  // namespace tile
