#include "csrc/binary/first_pick.h"

#include <algorithm>

#include "codegen/ir/text.h"
#include "codegen/tune/models.h"
#include "csrc/binary/compile.h"
#include "csrc/binary/fields.h"
#include "csrc/cache/find_or_make.h"

namespace tile {

Config cached_first_pick(const Function& function, const Config& given, const Target& target,
                         bool is_alone) {
  const auto pick = [&] { return complete_config(function, given, target, is_alone); };
  if (!prices_schedules(function, given, target, is_alone)) return pick();
  const std::string key = encode(toolchain_key(target, nullptr), given, print(function), is_alone);
  return decode<Config>(find_or_make(function.name, key, "pick", [&] { return encode(pick()); }));
}

}  // namespace tile
