#include "csrc/binary/binary.h"

#include "csrc/binary/fields.h"
#include "csrc/cuda/cuda_executable.h"
#include "csrc/hip/hip_executable.h"
#include "csrc/simulator/simulator.h"

namespace tile {
namespace {

constexpr std::string_view kKind = "torch-tile binary 1";
constexpr size_t kMaxTensorMapRank = 5;
constexpr int64_t kMaxScratchBytes = int64_t{1} << 60;

const GpuKernel& gpu_kernel_of(const Binary& binary) {
  const auto* device = std::get_if<DeviceKernel>(&binary);
  return device ? device->kernel : std::get<GpuKernel>(binary);
}

void check_range(int64_t value, int64_t least, int64_t most, std::string_view what) {
  require(value >= least && value <= most, "a kernel cannot have ", value, " ", what);
}

void check_bounds(const TensorMapSpec& map, const GpuKernel& kernel) {
  const size_t rank = map.sizes.size();
  require(rank <= kMaxTensorMapRank && map.strides.size() + 1 == rank && map.box.size() == rank,
          "the dimensions of a tensor map do not agree");
  check_index(map.pointer, kernel.params.size(), "param");
  for (const auto* slots : {&map.sizes, &map.strides}) {
    for (const int slot : *slots) check_index(slot, kernel.host.steps.size(), "slot");
  }
  for (const int64_t size : map.box) check_range(size, 1, 256, "elements in the side of a box");
  check_range(map.swizzle_bytes, 0, 128, "swizzled bytes");
}

void check_bounds(const ArgumentTable& table, const GpuKernel& kernel) {
  require(kernel.tensor_maps.empty() && !kernel.persistent, "such a kernel cannot have a table");
  check_range(table.bytes, 4, 1 << 15, "bytes of arguments");
  check_range(table.rows, 1, table.bytes / 4, "rows of arguments");
  for (const auto& [param, offset, is_shared] : table.columns) {
    check_index(param, kernel.params.size(), "param");
    const int64_t bytes = argument_bytes(kernel.params[param]) * (is_shared ? 1 : table.rows);
    check_range(offset, 0, table.bytes - bytes, "bytes before a column");
  }
}

void check_bounds(const GpuKernel& kernel) {
  if (kernel.table) check_bounds(*kernel.table, kernel);
  check_bounds(kernel.host, kernel.params.size());
  check_index(kernel.blocks, kernel.host.steps.size(), "slot");
  for (const TensorMapSpec& map : kernel.tensor_maps) check_bounds(map, kernel);
  check_range(kernel.cluster, 1, 16, "blocks in a cluster");
  check_range(kernel.threads, 1, 1024, "threads");
  check_range(kernel.shared_bytes, 0, 1 << 24, "bytes of shared memory");
  check_range(kernel.registers, 0, 256, "registers");
}

}  // namespace

size_t param_count(const Binary& binary) {
  const auto* cpu = std::get_if<CpuKernel>(&binary);
  return cpu ? cpu->params : gpu_kernel_of(binary).params.size();
}

std::unique_ptr<Executable> load_binary(const Binary& binary, int ordinal) {
  if (const auto* cpu = std::get_if<CpuKernel>(&binary)) return load_cpu(*cpu);
  const auto* device = std::get_if<DeviceKernel>(&binary);
  if (!device) return compile_for_simulator(std::get<GpuKernel>(binary));
  const auto& [kernel, code] = *device;
  // The first bundles name no architecture, and are for CUDA.
  return kernel.arch.starts_with("gfx")
             ? load_hip(HipRuntime::installed(), kernel, code.image, ordinal)
             : load_cuda(Driver::installed(), kernel, code.image, ordinal);
}

std::string binary_to_bytes(const Binary& binary) { return seal(kKind, encode(binary)); }

Binary binary_from_bytes(std::string_view bytes) {
  auto binary = decode<Binary>(unseal(kKind, bytes));
  check_bounds(binary);
  return binary;
}

void check_bounds(const Binary& binary) {
  const auto* cpu = std::get_if<CpuKernel>(&binary);
  if (!cpu) return check_bounds(gpu_kernel_of(binary));
  check_range(cpu->scratch_bytes, 0, kMaxScratchBytes, "bytes of scratch memory");
}

void check_bounds(const ScalarProgram& program, size_t inputs) {
  for (size_t i = 0; i < program.steps.size(); ++i) {
    const ScalarProgram::Step& step = program.steps[i];
    if (step.kind == OpKind::Param) {
      check_index(step.immediate.as_int(), inputs, "input");
    } else if (step.kind != OpKind::Constant) {
      const bool suits = !has_trait(step.kind, is_float(step.from) ? kIntOnly : kFloatOnly);
      require(is_elementwise(step.kind) && step.kind != OpKind::Bitcast && suits,
              "the host cannot run '", name_of(step.kind), "' on ", name_of(step.from));
      for (const int operand : step.operands) check_index(operand, i, "slot");
    }
  }
}

void check_index(int64_t index, size_t count, std::string_view of) {
  require(static_cast<size_t>(index) < count, "it refers to ", of, " ", index, " of ", count);
}

}  // namespace tile
