// Horizontal fusion. Each step gets the lowest *level* that lies above those of all earlier steps
// on which it depends. The steps of one level are independent, so its launches of one kernel can
// run as one. For a host loop that first squares each tensor and then sums that:
//
//   launch %a, %s {kernel=0}               launch %a, %s {kernel=0}
//   launch %s, %x {kernel=1}    becomes    launch %b, %t {kernel=0, merged=1}
//   launch %b, %t {kernel=0}               launch %s, %x {kernel=1}
//   launch %t, %y {kernel=1}               launch %t, %y {kernel=1, merged=1}
//
// Steps depend on each other through the {alias} numbers of their buffers, which guards uphold.
#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "codegen/analysis/effects.h"
#include "codegen/ir/rewrite.h"
#include "codegen/program/passes.h"

namespace tile {
namespace {

// How a step uses some memory. Uses of one kind may change places, unless they write. Beside these
// two, each atomic that only accumulates is a kind of its own.
using Use = std::variant<unsigned, const Op*>;
const Use kRead = unsigned{kReads};
const Use kWrite = unsigned{kWrites};

std::vector<Use> uses_of_params(const Function& kernel) {
  const Effects effects(*kernel.body);
  const Uses users(*kernel.body);
  std::vector<Use> uses;
  for (const Op* param : kernel.params()) {
    Use& use = uses.emplace_back(effects.writes(param) ? kWrite : kRead);
    const Op* tensor = users.only(param->result());
    const Op* access =
        tensor && tensor->is(OpKind::Tensor) ? users.only(tensor->result()) : nullptr;
    if (access && access->is(OpKind::Atomic) && !is_ordered_atomic(access) &&
        users.of(access->result()).empty() && parse_op_kind(access->attributes.text("combine"))) {
      use = access;
    }
  }
  return uses;
}

class Levels {
 public:
  explicit Levels(const Program& program) : params_(mapped(program.kernels, uses_of_params)) {}

  // For each step in turn.
  int64_t next(const Op* step) {
    const std::map<int64_t, Use> uses = uses_of(step);
    int64_t level = 0;
    for (const auto& [alias, use] : uses) {
      Memory& memory = memories_[alias];
      if (use == kWrite || use != memory.use) memory = {use, memory.after, memory.after};
      level = std::max(level, memory.least);
    }
    for (const auto& [alias, use] : uses) {
      memories_[alias].after = std::max(memories_[alias].after, level + 1);
    }
    return level;
  }

 private:
  struct Memory {
    Use use = kRead;    // The latest.
    int64_t least = 0;  // The level for another use of that kind.
    int64_t after = 0;  // The level above all uses so far.
  };

  // By alias number.
  std::map<int64_t, Use> uses_of(const Op* step) const {
    std::map<int64_t, Use> uses;
    const auto note = [&](Value* operand, const Use& use) {
      if (!is_tensor(operand)) return;
      const int64_t alias = Strided{operand}.buffer()->op->attributes.integer("alias");
      if (uses.try_emplace(alias, use).first->second != use) uses[alias] = kWrite;
    };
    if (step->is(OpKind::Launch)) {
      const std::vector<Use>& params = params_.at(step->attributes.integer("kernel"));
      for (size_t i = 0; i < params.size(); ++i) note(step->operand(i), params[i]);
      return uses;
    }
    for (const auto& op : step->body().ops) {
      for (Value* x : op->operands) note(x, op->attributes.flag("written") ? kWrite : kRead);
    }
    return uses;
  }

  std::vector<std::vector<Use>> params_;
  std::map<int64_t, Memory> memories_;
};

// Moves steps to the end of the program, each behind the tensors that it is the first to need.
class Mover {
 public:
  explicit Mover(const Program& program) : end_(program.body->last()) {}

  void move(const std::vector<Op*>& steps) {
    for (const Op* step : steps) bring_tensors(step);
    for (Op* step : steps) step->move_before(end_);
  }

  void bring(Op* tensor) {
    if (is_argument(tensor->result()) || !moved_.insert(tensor).second) return;
    move({tensor});
  }

 private:
  void bring_tensors(const Op* op) {
    for (const Value* operand : op->operands) {
      if (is_tensor(operand)) bring(operand->op);
    }
    for (const auto& block : op->blocks) {
      for (const auto& inner : block->ops) bring_tensors(inner.get());
    }
  }

  Op* end_;
  std::unordered_set<const Op*> moved_;
};

void merge(const std::vector<Op*>& launches, Attributes& of_kernel) {
  std::set<int64_t> varying;
  if (of_kernel.has("table_params")) {
    const Ints& known = of_kernel.ints("table_params");
    varying.insert(known.begin(), known.end());
  }
  for (Op* launch : std::span(launches).subspan(1)) {
    launch->attributes.set("merged", 1);
    for (int64_t i = 0; i < std::ssize(launch->operands); ++i) {
      if (launch->operand(i) != launches[0]->operand(i)) varying.insert(i);
    }
  }
  of_kernel.set("table_params", Ints(varying.begin(), varying.end()));
}

// Neither what it prints nor what it reaches by addresses shows in its arguments.
bool must_keep_order(const Function& kernel) {
  return kernel.attributes.flag("follows_addresses") || has_op(*kernel.body, OpKind::Print);
}

}  // namespace

void merge_launches(Program& program) {
  const Block& body = *program.body;
  if (find_all(body, OpKind::Launch).size() <= program.kernels.size()) return;
  if (std::ranges::any_of(program.kernels, must_keep_order)) return;

  constexpr int64_t kAten = -1;
  std::map<std::pair<int64_t, int64_t>, std::vector<Op*>> groups;  // By level and kernel.
  Levels levels(program);
  for (Op* step : find_all(body, [](Op* op) { return op->is(OpKind::Launch, OpKind::Aten); })) {
    groups[{levels.next(step), step->attributes.integer("kernel", kAten)}].push_back(step);
  }
  const std::vector<Op*> views = find_all(body, OpKind::View);
  Mover mover(program);
  for (const auto& [key, steps] : groups) {
    mover.move(steps);
    const int64_t kernel = key.second;
    if (kernel != kAten && steps.size() > 1) merge(steps, program.kernels.at(kernel).attributes);
  }
  for (Op* view : views) mover.bring(view);
}

}  // namespace tile
