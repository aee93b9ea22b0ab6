#include <list>

#include "codegen/gpu/launches/packing.h"
#include "codegen/gpu/launches/workspace.h"
#include "codegen/gpu/schedule/dots/operand_views.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// It leaves the operands' old ops, which then describe what the workspaces hold.
std::list<Workspace> read_workspaces(Function& function, const Target& target) {
  std::vector<std::pair<int64_t, Packable>> operands;
  const auto take = [&](AttributeName list, bool is_copied) {
    for (const int64_t number :
         function.attributes.has(list) ? function.attributes.ints(list) : Ints()) {
      // A check of bounds may since have been put in its way.
      if (auto operand = as_packable(function, number, is_copied, target))
        operands.emplace_back(number, *operand);
    }
    function.attributes.erase(list);
  };
  take("copied_operands", true);
  take("computed_operands", false);

  const std::vector<Op*> dots = find_all(*function.body, OpKind::Dot);
  std::list<Workspace> workspaces;
  for (const auto& [number, operand] : operands) {
    auto found = std::ranges::find_if(workspaces, [&](auto& each) { return each.holds(operand); });
    if (found == workspaces.end()) found = workspaces.emplace(found, function, operand);
    Value*& used = dots[number / 2]->operands[number % 2];
    Value* loaded = found->load(operand);
    loaded = Builder::after(loaded).cast(loaded, used->dtype());
    used = operand.is_copied ? with_source(used, loaded) : loaded;
  }
  return workspaces;
}

}  // namespace

void pack_operands(LaunchEditor& editor, const Target& target) {
  for (Op* launch : editor.launches()) {
    Function& reader = editor.kernel_of(launch);
    std::vector<Function> kernels;
    for (const Workspace& workspace : read_workspaces(reader, target)) {
      const host::Symbol elements = editor.on_host(launch, workspace.elements());
      launch->operands.push_back(editor.allocate(launch, workspace.dtype(), {elements}, {1}));
      kernels.push_back(workspace.filling_kernel());
    }
    if (!kernels.empty()) remove_dead_code(*reader.body);
    for (Function& kernel : kernels) {
      // A copy has no axes, and so is one binary for all configs.
      const Config& own = editor.config_of(launch);
      const Config config = kernel.axes.empty() ? Config{}
                                                : Config{.block_sizes = own.block_sizes,
                                                         .reduction_loops = own.reduction_loops};
      editor.launch(Builder::before(launch), std::move(kernel), config, launch->operands);
    }
  }
}

void read_packed_operands(Function& function, const Target& target) {
  if (!read_workspaces(function, target).empty()) remove_dead_code(*function.body);
}

}  // namespace tile
