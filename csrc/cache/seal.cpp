#include "csrc/cache/seal.h"

#include <charconv>

#include "codegen/support/text.h"
#include "csrc/cache/digest.h"

namespace tile {
namespace {

std::string header(std::string_view kind, size_t length, std::string_view digest) {
  return cat(kind, " ", length, " ", digest, "\n");
}

}  // namespace

std::string seal(std::string_view kind, std::string_view contents) {
  return cat(header(kind, contents.size(), digest_of(contents)), contents);
}

std::string_view unseal(std::string_view kind, std::string_view sealed) {
  const size_t end = sealed.find('\n');
  if (end == std::string_view::npos) throw Unreadable("it is cut short, within its header");
  const std::string_view line = sealed.substr(0, end + 1);
  const std::string_view contents = sealed.substr(end + 1);
  size_t length = 0;
  std::string_view digest;
  if (end > kind.size() + kDigestLength) {
    std::from_chars(line.begin() + kind.size() + 1, line.end(), length);
    digest = line.substr(end - kDigestLength, kDigestLength);
  }
  if (line != header(kind, length, digest)) throw Unreadable("its header is damaged");
  if (contents.size() != length) {
    throw Unreadable(cat(contents.size() < length ? "it is cut short" : "it is too long", ": ",
                         contents.size(), " bytes follow its header, which promises ", length));
  }
  if (digest_of(contents) != digest) throw Unreadable("it is damaged: its checksum is wrong");
  return contents;
}

}  // namespace tile
