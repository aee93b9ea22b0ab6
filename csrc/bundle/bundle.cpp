#include "csrc/bundle/bundle.h"

#include <charconv>

#include "csrc/bundle/fields.h"

namespace tile {
namespace {

constexpr std::string_view kMagic = "torch-tile bundle ";
constexpr int kVersion = 2;

}  // namespace

std::string bundle_to_bytes(const Bundle& bundle) {
  check_bounds(bundle);
  std::string bytes = seal(cat(kMagic, kVersion), encode(bundle));
  if (bytes.size() > kMaxBundleBytes) throw Unreadable("it is larger than the limit of 1 GiB");
  return bytes;
}

Bundle bundle_from_bytes(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    throw Unreadable(bytes.empty() ? "it is empty" : "it is not a bundle from torch_tile.export");
  }
  int version = 0;
  std::from_chars(bytes.begin() + kMagic.size(), bytes.end(), version);
  if (version > kVersion) {
    throw Unreadable(cat("its format has version ", version, ", and this release reads up to ",
                         kVersion, "; it needs a newer torch-tile"));
  }
  Bundle bundle = version == 1 ? migrate_version_1(unseal(cat(kMagic, 1), bytes))
                               : decode<Bundle>(unseal(cat(kMagic, kVersion), bytes));
  check_bounds(bundle);
  return bundle;
}

}  // namespace tile
