#include "csrc/binary/first_pick.h"

#include <algorithm>

#include "codegen/ir/text.h"
#include "codegen/tune/models.h"
#include "csrc/binary/compile.h"
#include "csrc/binary/fields.h"
#include "csrc/cache/find_or_make.h"

namespace tile {

Config cached_first_pick(std::span<const Function* const> functions, const Config& given,
                         const Target& target) {
  if (!prices_schedules(functions, given, target)) return complete_config(functions, given, target);
  const auto texts = mapped(functions, [](const Function* function) { return print(*function); });
  const std::string key = encode(toolchain_key(target, nullptr), given, texts);
  return decode<Config>(find_or_make(functions[0]->name, key, "pick", [&] {
    return encode(complete_config(functions, given, target));
  }));
}

}  // namespace tile
