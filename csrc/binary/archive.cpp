#include "csrc/binary/archive.h"

#include "codegen/support/error.h"

namespace tile {
namespace {

constexpr size_t kMemoryPerByte = 32;
constexpr size_t kLeastMemory = size_t{1} << 20;

[[noreturn]] void is_too_new() {
  throw Unreadable("it holds what this release does not know; a newer torch-tile may have made it");
}

template <class T>
T known(std::optional<T> parsed) {
  if (!parsed) is_too_new();
  return *parsed;
}

}  // namespace

void Writer::write_number(int64_t number) {
  uint64_t rest = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
  for (; rest >= 128; rest >>= 7) bytes += static_cast<char>(rest | 128);
  bytes += static_cast<char>(rest);
}

void Writer::write(std::string_view text) {
  write(text.size());
  bytes += text;
}

void Writer::write(const Type& param) {
  TILE_CHECK(param.is_scalar() || param.kind == TypeKind::Pointer, "this type is not a param's");
  write(param.kind == TypeKind::Pointer);
  write(param.dtype);
}

Reader::Reader(std::string_view bytes)
    : rest_(bytes), memory_left_(kLeastMemory + kMemoryPerByte * bytes.size()) {}

int64_t Reader::read_number() {
  uint64_t bits = 0;
  for (int shift = 0;; shift += 7) {
    require(!rest_.empty(), "it ends too soon");
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    require(shift < 63 || byte <= 1, "a number has more than 64 bits");
    bits |= uint64_t{byte & 127U} << shift;
    if (byte < 128) return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
  }
}

// Each item takes at least one byte.
size_t Reader::read_length(size_t item_bytes) {
  const auto length = static_cast<size_t>(read_number());
  require(length <= rest_.size() && length * item_bytes <= memory_left_, "a list of ", length,
          " items is longer than what is left");
  memory_left_ -= length * item_bytes;
  return length;
}

size_t Reader::read_known(size_t most) {
  const auto number = static_cast<size_t>(read_number());
  if (number > most) is_too_new();
  return number;
}

std::string_view Reader::read_text() {
  const size_t length = read_length(1);
  const std::string_view text = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return text;
}

void Reader::read(DType& dtype) { dtype = known(parse_dtype(read_text())); }

void Reader::read(OpKind& kind) { kind = known(parse_op_kind(read_text())); }

void Reader::read(Type& param) {
  bool is_pointer = false;
  read(is_pointer);
  read(param.dtype);
  param.kind = is_pointer ? TypeKind::Pointer : TypeKind::Tile;
}

}  // namespace tile
