// Structs as bytes, and back. Bundles hold this encoding, so it can never change:
//
//   integer, bool  a zigzag varint         list      its length, then its items
//   string         its length, its bytes   optional  a list of none or one
//   dtype, op      its name                variant   the alternative's number, then its value
//   struct         its number of fields, then those
//
// A struct may gain fields at the end of its list, and a variant alternatives. Older bytes leave
// such fields at their defaults.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "codegen/ir/op_kind.h"
#include "codegen/ir/type.h"
#include "codegen/machine/target.h"
#include "codegen/support/text.h"
#include "csrc/cache/seal.h"

namespace tile {

// Specialised for each stored struct, as `fields(&T::a, &T::b)`.
template <class T>
inline constexpr std::nullptr_t kFields = nullptr;

template <class T>
concept Record = !std::is_null_pointer_v<decltype(kFields<T>)>;

template <class T, class... Members>
constexpr auto fields(Members T::*... members) {
  static_assert(
      requires { T{std::declval<Members>()...}; } &&
          !requires { T{std::declval<Members>()..., {}}; },
      "This struct has a new field. Put it last in the struct, and last in this list.");
  return std::tuple(members...);
}

template <class... Parts>
void require(bool holds, const Parts&... otherwise) {
  if (!holds) throw Unreadable(cat("it is malformed: ", otherwise...));
}

class Writer {
 public:
  std::string bytes;

  void write(std::integral auto number) { write_number(static_cast<int64_t>(number)); }
  // These are only ever part of a key, which no later release reads.
  template <class T>
    requires std::same_as<T, Dialect> || std::same_as<T, MatrixUnit>
  void write(T choice) {
    write_number(static_cast<int64_t>(choice));
  }
  void write(std::string_view text);
  void write(DType dtype) { write(name_of(dtype)); }
  void write(OpKind kind) { write(name_of(kind)); }
  void write(const Type& param);  // A scalar or a pointer.
  void write(std::monostate /*nothing*/) {}

  template <class T>
  void write(const std::vector<T>& items) {
    write(items.size());
    for (const T& item : items) write(item);
  }
  template <class T, size_t Count>
  void write(const std::array<T, Count>& items) {
    for (const T& item : items) write(item);
  }
  template <class T>
  void write(const std::optional<T>& value) {
    write(value.has_value());
    if (value) write(*value);
  }
  template <class... Ts>
  void write(const std::variant<Ts...>& value) {
    write(value.index());
    std::visit([this](const auto& held) { this->write(held); }, value);
  }
  template <Record T>
  void write(const T& record) {
    write(std::tuple_size_v<decltype(kFields<T>)>);
    std::apply([&](auto... members) { (write(record.*members), ...); }, kFields<T>);
  }

 private:
  void write_number(int64_t number);
};

// Throws Unreadable. Whatever the bytes, it allocates no more than a fixed multiple of their size.
class Reader {
 public:
  explicit Reader(std::string_view bytes);
  bool is_done() const { return rest_.empty(); }

  template <std::integral T>
  void read(T& number) {
    const int64_t wide = read_number();
    number = static_cast<T>(wide);
    require(static_cast<int64_t>(number) == wide, "the number ", wide, " is out of range");
  }
  void read(std::string& text) { text = read_text(); }
  void read(DType& dtype);
  void read(OpKind& kind);
  void read(Type& param);
  void read(std::monostate& /*nothing*/) {}

  template <class T>
  void read(std::vector<T>& items) {
    items.resize(read_length(sizeof(T)));
    for (T& item : items) read(item);
  }
  template <class T, size_t Count>
  void read(std::array<T, Count>& items) {
    for (T& item : items) read(item);
  }
  template <class T>
  void read(std::optional<T>& value) {
    bool is_there = false;
    read(is_there);
    if (is_there) read(value.emplace());
  }
  template <class... Ts>
  void read(std::variant<Ts...>& value) {
    size_t before = read_known(sizeof...(Ts) - 1);
    ((before-- == 0 ? read(value.template emplace<Ts>()) : void()), ...);
  }
  template <Record T>
  void read(T& record) {
    size_t left = read_known(std::tuple_size_v<decltype(kFields<T>)>);
    const auto next = [&](auto& field) {
      if (left == 0) return;
      --left;
      this->read(field);
    };
    std::apply([&](auto... members) { (next(record.*members), ...); }, kFields<T>);
  }

 private:
  int64_t read_number();
  size_t read_length(size_t item_bytes);
  size_t read_known(size_t most);
  std::string_view read_text();

  std::string_view rest_;
  size_t memory_left_;
};

template <class... Ts>
std::string encode(const Ts&... values) {
  Writer writer;
  (writer.write(values), ...);
  return std::move(writer.bytes);
}

template <class T>
T decode(std::string_view bytes) {
  T value{};
  Reader reader(bytes);
  reader.read(value);
  require(reader.is_done(), "bytes follow its end");
  return value;
}

}  // namespace tile
