#include "codegen/print/c_family/primitives.h"

#include <set>

#include "embedded/preludes.h"

namespace tile {
namespace {

// PTX names every register of an instruction, so each shape needs a function of its own.
std::string define_wgmma(const Op& call) {
  const Ints& immediates = call.attributes.ints("immediates");
  const std::string& dtype = call.attributes.text("of");
  const int64_t n = immediates[0] / 2;
  const bool a_in_registers = call.operand(1)->type.kind == TypeKind::Pointer;
  const DType type = parse_dtype(dtype).value_or(DType::F16);
  const bool is_integer = type == DType::I8;
  std::string slots;
  std::string outputs;
  for (int64_t i = 0; i < n; ++i) {
    slots += cat(i == 0 ? "" : i % 16 == 0 ? ",\"\n      \"" : ", ", "%", i);
    outputs += cat(i == 0       ? ""
                   : i % 8 == 0 ? ",\n        "
                                : ", ",
                   is_integer ? "\"+r\"(d[" : "\"+f\"(d[", i, "])");
  }
  const std::string a = a_in_registers
                            ? cat("{%", n + 2, ", %", n + 3, ", %", n + 4, ", %", n + 5, "}")
                            : cat("%", n + 2);
  const std::string input = is_integer           ? "s8"
                            : is_float8(type)    ? dtype.substr(2)
                            : type == DType::F32 ? "tf32"
                                                 : dtype;
  const std::string element = type == DType::F32 ? "float" : dtype;
  const std::string transposes =
      bytes_of(type) != 2
          ? ""
          : cat(a_in_registers ? "" : cat(", ", immediates[1]), ", ", immediates[2]);
  return cat(
      "template <>\n__device__ __forceinline__ void wgmma<", element, ", ", join(immediates, ", "),
      is_integer ? ">(int* d, " : ">(float* d, ",
      a_in_registers ? cat("const ", element, "*") : "u64", " a, u64 b, bool accumulate) {\n",
      a_in_registers ? "  const u32* r = (const u32*)a;\n" : "",
      "  asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %", n, ", 0;\"\n",
      "      \" wgmma.mma_async.sync.aligned.m64n", immediates[0], "k", 32 / bytes_of(type),
      is_integer ? ".s32." : ".f32.", input, ".", input, " {\"\n      \"", slots, "},\"\n      \" ",
      a, ", %", n + 1, is_integer ? ", p" : ", p, 1, 1", transposes, "; }\"\n      : ", outputs,
      "\n      : \"r\"(int(accumulate)), \"l\"(b), ",
      a_in_registers ? R"("r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]))" : R"("l"(a))", ");\n}\n");
}

}  // namespace

Primitives cuda_primitives(const Function& function, const Target&, const GpuKernel& kernel) {
  std::set<std::string> wgmmas;
  for (const Op* call : find_all(*function.body, OpKind::Call)) {
    if (call->attributes.text("callee") == "wgmma") wgmmas.insert(define_wgmma(*call));
  }
  const bool needs_ampere = calls(function, "warp_dot") || calls(function, "copy_async") ||
                            calls(function, "load_matrices");
  const std::string_view assertion =
      wgmmas.empty() ? embedded::assert_by_call_cuh : embedded::assert_by_trap_cuh;
  return {
      cat(embedded::primitives_cuh, calls(function, "fail_assertion") ? cat("\n", assertion) : "",
          has_float8(function) ? cat("\n", embedded::float8_casts_cuh) : "",
          needs_ampere ? cat("\n", embedded::ampere_cuh) : "",
          calls(function, "barrier_") ? cat("\n", embedded::mbarriers_cuh) : "",
          wgmmas.empty() ? "" : cat("\n", embedded::hopper_cuh, "\n"), join(wgmmas, "\n"),
          kernel.cluster > 1 ? cat("\n", embedded::clusters_cuh) : ""),
      calls(function, "warp_dot") && has_float8(function) ? cat("\n", embedded::float8_dots_cuh)
                                                          : ""};
}

}  // namespace tile
