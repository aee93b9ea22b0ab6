// An operator's arguments and results, as they lie on the dispatcher's stack.
#pragma once

#include <span>
#include <string_view>

#include "csrc/runtime/shim.h"

namespace tile {

// A type of a schema, such as `float`, `Tensor(a!)?[]` or `SymInt[]?`.
struct SchemaType {
  // Tensors and numbers are inputs of a plan. The others select a table of plans.
  enum class Kind : uint8_t { Tensor, Number, Constant, String };

  Kind kind = Kind::Tensor;
  bool is_optional = false;
  bool is_written = false;
  bool is_list = false;
  bool has_optional_items = false;

  SchemaType item() const { return {kind, has_optional_items, is_written}; }
  // What stands for a list ahead of its items.
  SchemaType length() const { return {Kind::Constant, is_optional}; }
};

// One value of a call. A list is its length, as a constant, and then its items.
struct FlatArgument {
  SchemaType type;
  bool is_none = false;
  StableIValue value = 0;  // Borrowed.
  std::string_view text;   // Of a string.

  AtenTensorHandle tensor() const {
    const bool is_tensor = type.kind == SchemaType::Kind::Tensor && !is_none;
    return is_tensor ? unbox<AtenTensorHandle>(value) : nullptr;
  }
};

std::string_view text_of(StringHandle text);
size_t size_of(StableListHandle list);
StableIValue item_of(StableListHandle list, size_t index);

template <class Visit>
void for_each_flat(const SchemaType& type, StableIValue value, const Visit& visit) {
  if (type.is_optional && value == 0) {
    return visit(FlatArgument{type.is_list ? type.length() : type, true, 0, {}});
  }
  if (type.is_optional) value = *unbox<StableIValue*>(value);
  if (!type.is_list) {
    const bool is_text = type.kind == SchemaType::Kind::String;
    return visit(FlatArgument{type, false, value,
                              is_text ? text_of(unbox<StringHandle>(value)) : std::string_view()});
  }
  auto* list = unbox<StableListHandle>(value);
  const size_t size = size_of(list);
  visit(FlatArgument{type.length(), false, size, {}});
  for (size_t i = 0; i < size; ++i) for_each_flat(type.item(), item_of(list, i), visit);
}

void free_boxed(std::span<const SchemaType> types, const StableIValue* stack);

// An outline says where a call's tensors stand in its results: "T" is the next tensor, "-" is None,
// and brackets hold a list. So `(x, None, [y, z])` is "T-[TT]". Where the schema has only plain
// tensors, it is empty.
bool suits(std::string_view outline, std::span<const SchemaType> results, size_t tensor_count);

// Moves the tensors to the stack, in the places that the outline gives them.
void box_results(std::string_view outline, std::span<const SchemaType> results,
                 std::span<OwnedTensor> tensors, StableIValue* stack);

// Results that the dispatcher can unbox, for a call that has failed.
void box_nothing(std::span<const SchemaType> results, StableIValue* stack);

}  // namespace tile
