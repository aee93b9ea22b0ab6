#include "codegen/call_cost.h"

#include "codegen/analysis/buffers.h"
#include "codegen/ir/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/support/located_error.h"
#include "codegen/trace/host/views.h"

namespace tile {
namespace {

constexpr int64_t kMostContents = 1 << 16;  // Longer tensors are data, not the bounds of loops.

int64_t length_of(const host::Tensor& x) { return x.last_offset().hint().as_int() + 1; }

Cost cost_of_launch(const Function& kernel, const Config& config,
                    const std::vector<CostArgument>& arguments) try {
  Function bound = clone(kernel);
  bind_config(bound, config, [](const AxisUse& use) { return use.block_size; });
  return count_cost(std::move(bound), arguments);
} catch (const UserError& error) {
  rethrow_located(error, kernel.files);
}

}  // namespace

void add_call_cost(Cost& total, const Program& program, std::span<const Config> configs,
                   const ReadIntegers& read_integers) {
  Program copy = clone_host(program);  // Arithmetic on symbols adds ops.
  for (const Function& kernel : program.kernels) copy.kernels.push_back(clone(kernel));
  const BufferUses uses(copy);
  host::HostBuilder builder(copy);

  const auto describe = [&](Value* operand) -> CostArgument {
    if (!is_tensor(operand)) return {builder.hint(operand), {}};
    const host::Tensor x{{operand}, &builder};
    const int64_t offset = x.start().hint().as_int();
    if (!x.buffer_address()) {
      const int64_t made_up = -(x.buffer()->op->attributes.integer("alias") + 1) << 48;
      return {{made_up + offset * x.dtype().bytes}, {}};
    }
    const bool is_known =
        !uses.is_written(x.buffer()) && x.numel().hint().bits != 0 && length_of(x) <= kMostContents;
    const int64_t base = builder.hint(x.buffer_address()).as_int();
    return {x.address().hint(),
            is_known ? read_integers(base, x.dtype().name, offset, length_of(x)) : Ints()};
  };

  for (const Op* operand : find_all(*copy.body, OpKind::Operand)) {
    if (operand->operands.empty() || !is_tensor(operand->operand(0))) continue;
    const host::Tensor x{{operand->operand(0)}, &builder};
    const int64_t elements = std::clamp<int64_t>(length_of(x), 0, x.numel().hint().as_int());
    const auto bytes = static_cast<double>(elements * x.dtype().bytes);
    (operand->attributes.flag("written") ? total.bytes_written : total.bytes_read) += bytes;
    total.bytes_accessed += bytes;
  }
  for (const Op* launch : find_all(*copy.body, OpKind::Launch)) {
    const std::vector<CostArgument> described = mapped(launch->operands, describe);
    const Function& kernel = program.kernel_of(launch);
    const Cost cost =
        cost_of_launch(kernel, configs[launch->attributes.integer("kernel")], described);
    total.vector_flops += cost.vector_flops;
    for (const auto& [kind, flops] : cost.dot_flops) total.dot_flops[kind] += flops;
    total.bytes_read += cost.bytes_read;
    total.bytes_written += cost.bytes_written;
    total.bytes_accessed += cost.bytes_accessed;
    for (const auto& [location, text] : cost.assumptions) {
      total.assumptions.push_back({{}, cat(place_of(location, kernel.files), ": ", text)});
    }
  }
}

}  // namespace tile
