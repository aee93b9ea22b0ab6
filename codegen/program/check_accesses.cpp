#include "codegen/ir/rewrite.h"
#include "codegen/ir/verify.h"
#include "codegen/program/checks/checks.h"
#include "codegen/program/passes.h"
#include "codegen/support/located_error.h"

namespace tile {

void check_accesses(Program& program, std::span<const Config> configs, bool bounds) {
  TILE_CHECK(configs.size() == program.kernels.size(), "each kernel needs a config");
  host::HostBuilder builder(program);
  for (const Op* launch : find_all(*program.body, OpKind::Launch)) {
    const int64_t index = launch->attributes.integer("kernel");
    Function& kernel = program.kernels.at(index);
    Host call{{}, program.generality() < Generality::AnyAlignment};
    for (Value* operand : launch->operands) {
      call.arguments.push_back(is_tensor(operand) ? 0 : host::Symbol(builder, operand));
    }
    try {
      check_stores(kernel, configs[index], call);
      if (bounds) check_bounds(kernel, configs[index], call);
    } catch (const host::Untraceable&) {
      throw UserError("IndexOutOfBounds", "With these arguments, an index passes 64 bits.");
    } catch (const UserError& error) {
      rethrow_located(error, kernel.files);
    }
  }
  builder.resolve_steps();
  remove_dead_code(*program.body);
  verify_host(program);
}

}  // namespace tile
