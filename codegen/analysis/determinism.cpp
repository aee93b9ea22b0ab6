#include "codegen/analysis/determinism.h"

#include <algorithm>
#include <unordered_set>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/effects.h"
#include "codegen/support/located_error.h"

namespace tile {
namespace {

const std::string& update_of(const Op* atomic) { return atomic->attributes.text("combine"); }

bool commutes(const Op* atomic) {
  const std::string& combine = update_of(atomic);
  if (combine == "add") return !is_float(atomic->result()->dtype());
  return combine != "xchg" && combine != "cas";
}

bool meets_another_kind(const Effects& effects, const Op* atomic) {
  return std::ranges::any_of(
      effects.accesses_to(TensorOp(atomic->operand(0))), [&](const Op* other) {
        return other->is(OpKind::Atomic) && update_of(other) != update_of(atomic);
      });
}

}  // namespace

const Op* order_dependent_atomic(const Function& function) {
  const Effects effects(*function.body);
  const std::vector<Op*> atomics = effects.atomics();
  if (atomics.empty()) return nullptr;
  const Values operands = all_operands(grid_of(function));
  const std::unordered_set<const Value*> used(operands.begin(), operands.end());
  const auto found = std::ranges::find_if(atomics, [&](const Op* atomic) {
    return !commutes(atomic) || used.contains(atomic->result()) ||
           meets_another_kind(effects, atomic);
  });
  return found == atomics.end() ? nullptr : *found;
}

std::string describe_nondeterminism(const Function& function) {
  const Op* atomic = order_dependent_atomic(function);
  if (!atomic) return {};
  return cat("The kernel ", function.name, ", with its atomic_", update_of(atomic), " at ",
             place_of(atomic->location, function.files), ",");
}

}  // namespace tile
