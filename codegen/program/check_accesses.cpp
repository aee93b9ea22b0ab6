#include <map>

#include "codegen/ir/rewrite.h"
#include "codegen/ir/text.h"
#include "codegen/ir/variants.h"
#include "codegen/ir/verify.h"
#include "codegen/program/checks/checks.h"
#include "codegen/program/passes.h"
#include "codegen/support/located_error.h"

namespace tile {
namespace {

class Checker {
 public:
  Checker(Program& program, std::span<const Config> configs, bool bounds)
      : configs(configs.begin(), configs.end()), program_(program), bounds_(bounds) {}

  void run() {
    std::vector<std::vector<Op*>> launches(program_.kernels.size());
    for (Op* launch : find_all(*program_.body, OpKind::Launch)) {
      launches.at(launch->attributes.integer("kernel")).push_back(launch);
    }
    for (int64_t number = 0; number < std::ssize(launches); ++number) {
      if (launches[number].size() == 1) {
        check(program_.kernels[number], number, launches[number][0]);
      } else {
        check_shared(number, launches[number]);
      }
    }
    builder_.resolve_steps();
  }

  std::vector<Config> configs;

 private:
  // The checks see only a launch's numbers.
  void check_shared(int64_t number, const std::vector<Op*>& launches) {
    const Function traced = clone(program_.kernels[number]);
    std::map<Values, int64_t> by_numbers;
    std::map<std::string, int64_t> by_text;
    const auto kernel_for = [&](const Op* launch) {
      Function checked = clone(traced);
      check(checked, number, launch);
      const auto [entry, is_new] = by_text.try_emplace(print(checked), number);
      if (is_new && by_text.size() == 1) {
        program_.kernels[number] = std::move(checked);
      } else if (is_new) {
        entry->second = add_variant(program_, std::move(checked), number);
        configs.push_back(Config(configs[number]));
      }
      return entry->second;
    };
    for (Op* launch : launches) {
      const auto [entry, is_new] =
          by_numbers.try_emplace(filtered(launch->operands, std::not_fn(is_tensor)));
      if (is_new) entry->second = kernel_for(launch);
      launch->attributes.set("kernel", entry->second);
    }
  }

  void check(Function& kernel, int64_t number, const Op* launch) {
    Host call{{}, program_.generality() < Generality::AnyAlignment};
    for (Value* operand : launch->operands) {
      call.arguments.push_back(is_tensor(operand) ? 0 : host::Symbol(builder_, operand));
    }
    try {
      check_stores(kernel, configs[number], call);
      if (bounds_) check_bounds(kernel, configs[number], call);
    } catch (const host::Untraceable&) {
      throw UserError("IndexOutOfBounds", "With these arguments, an index passes 64 bits.");
    } catch (const UserError& error) {
      rethrow_located(error, kernel.files);
    }
  }

  Program& program_;
  bool bounds_;
  host::HostBuilder builder_{program_};
};

}  // namespace

std::vector<Config> check_accesses(Program& program, std::span<const Config> configs, bool bounds) {
  TILE_CHECK(configs.size() == program.kernels.size(), "each kernel needs a config");
  Checker checker(program, configs, bounds);
  checker.run();
  remove_dead_code(*program.body);
  verify_host(program);
  return std::move(checker.configs);
}

}  // namespace tile
