#include "csrc/cache/find_or_make.h"

#include <chrono>

#include "codegen/support/text.h"
#include "csrc/cache/seal.h"
#include "csrc/cache/store.h"

namespace tile {
namespace {

// The lock's holder may have been stopped, and making an entry twice does no harm.
constexpr std::chrono::seconds kPatience(30);

}  // namespace

std::string find_or_make(std::string_view label, std::string_view key, std::string_view extension,
                         const std::function<std::string()>& make) {
  const Store store = Store::from_environment();
  const std::string name = entry_name(label, key, extension);
  const std::string kind = cat("torch-tile cache 1 ", name);
  const auto find = [&]() -> std::optional<std::string> {
    try {
      return std::string(unseal(kind, store.read(Section::Binaries, name).value_or("")));
    } catch (const Unreadable&) {
      return std::nullopt;
    }
  };
  if (auto found = find()) return std::move(*found);

  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  const auto lock = store.lock(Section::Binaries, name,
                               [&] { return std::chrono::steady_clock::now() < deadline; });
  if (auto found = find()) return std::move(*found);
  std::string made = make();
  store.write(Section::Binaries, name, seal(kind, made));
  return made;
}

}  // namespace tile
