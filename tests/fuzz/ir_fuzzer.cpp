// Any text is refused by the parser or the verifier, or else survives printing and parsing.
#include <random>

#include "codegen/ir/text.h"
#include "codegen/ir/verify.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace tile {
namespace {

// Takes one part of an op away, or gives it a part of another.
void spoil(Function& function, std::minstd_rand& random) {
  std::vector<Op*> ops;
  walk(*function.body, [&](Op* op) { ops.push_back(op); });
  if (ops.empty()) return;
  Op& op = *ops[random() % ops.size()];
  const Op& other = *ops[random() % ops.size()];
  const auto any = [&](auto& items) -> auto& { return items.at(random() % (items.size() + 1)); };
  switch (random() % 9) {
    case 0: op.kind = other.kind; break;
    case 1: op.operands.resize(op.operands.size() / 2); break;
    case 2: op.operands.push_back(any(other.operands)); break;
    case 3: any(op.operands) = any(other.operands); break;
    case 4: op.add_result(other.result()->type); break;
    case 5: op.result()->type = other.result()->type; break;
    case 6: op.add_block(); break;
    case 7: op.attributes = other.attributes; break;
    default: op.attributes.set({any(op.attributes.entries()).first, Ints{-9, 1 << 30}});
  }
}

}  // namespace
}  // namespace tile

// Most changes of bytes stop in the parser, so every other change is to the ops.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  if (seed % 2 == 0) return LLVMFuzzerMutate(data, size, most);
  try {
    tile::Function function = tile::parse({reinterpret_cast<const char*>(data), size});
    tile::spoil(function, random);
    return tile::print(function).copy(reinterpret_cast<char*>(data), most);
  } catch (const std::exception&) {
    return LLVMFuzzerMutate(data, size, most);
  }
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tile;  // NOLINT(google-build-using-namespace)
  Function function;
  try {
    function = parse({reinterpret_cast<const char*>(data), size});
  } catch (const UserError&) {
    return 0;
  }
  try {
    verify(function);
  } catch (const InternalError&) {
    return 0;
  }
  const std::string text = print(function);
  const Function again = parse(text);
  verify(again);
  TILE_CHECK(print(again) == text, "this text:\n", text, "became:\n", print(again));
  return 0;
}
