#include <algorithm>
#include <unordered_map>

#include "codegen/cpu/lower/lower_cpu.h"
#include "codegen/cpu/lower/steps.h"

namespace tile::cpu {
namespace {

// The array that a pointer points into; else null.
const Op* array_of(const Value* value) {
  while (const Op* op = value->defined_by(OpKind::Offset)) value = op->operand(0);
  return value->defined_by(OpKind::Array);
}

struct Placed {
  int64_t begin;
  int64_t end;
  const Op* last_use;  // In the array's own block.
};

class Allocator {
 public:
  explicit Allocator(const Block& body) {
    walk(body, [&](Op* op) {
      for (const Value* operand : op->operands) {
        if (const Op* array = array_of(operand)) last_uses_[array] = array->parent->ancestor_of(op);
      }
    });
    place_all(body);
  }

  int64_t bytes() const { return bytes_; }

 private:
  void place_all(const Block& block) {
    for (const auto& op : block.ops) {
      if (op->is(OpKind::Array)) place(op.get());
      for (const auto& inner : op->blocks) place_all(*inner);
      std::erase_if(live_, [&](const Placed& placed) { return placed.last_use == op.get(); });
    }
  }

  // In the first gap that is large enough.
  void place(Op* array) {
    const int64_t size = round_up(
        array->attributes.integer("size") * bytes_of(array->result()->dtype()), kScratchAlignment);
    int64_t begin = 0;
    auto next = live_.begin();
    for (; next != live_.end() && next->begin < begin + size; ++next) begin = next->end;
    live_.insert(next, {begin, begin + size, last_uses_.try_emplace(array, array).first->second});
    bytes_ = std::max(bytes_, begin + size);
    array->kind = OpKind::Scratch;
    array->attributes = {{"offset", begin}};
  }

  std::unordered_map<const Op*, const Op*> last_uses_;
  std::vector<Placed> live_;  // By address.
  int64_t bytes_ = 0;
};

}  // namespace

void assign_scratch(Function& function) {
  function.attributes.set("scratch_bytes", Allocator(*function.body).bytes());
}

}  // namespace tile::cpu
