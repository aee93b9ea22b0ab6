#include "csrc/runtime/boxing.h"

#include <algorithm>

#include "codegen/support/error.h"

namespace tile {
namespace {

bool take(std::string_view& outline, char letter) {
  if (!outline.starts_with(letter)) return false;
  outline.remove_prefix(1);
  return true;
}

bool take_result(std::string_view& outline, const SchemaType& type) {
  if (take(outline, '-')) return type.is_optional;
  if (!type.is_list) return take(outline, 'T');
  if (!take(outline, '[')) return false;
  while (!take(outline, ']')) {
    if (!take_result(outline, type.item())) return false;
  }
  return true;
}

StableListHandle new_list() {
  StableListHandle list = nullptr;
  check_torch(torch_new_list_reserve_size(0, &list), "make a list");
  return list;
}

StableIValue box_result(std::string_view& outline, const SchemaType& type, OwnedTensor*& next) {
  if (take(outline, '-')) return 0;
  StableIValue value = 0;
  if (take(outline, '[')) {
    StableListHandle list = new_list();
    while (!take(outline, ']')) torch_list_push_back(list, box_result(outline, type.item(), next));
    value = box(list);
  } else {
    take(outline, 'T');
    value = box((next++)->release());
  }
  return type.is_optional ? box(new StableIValue(value)) : value;
}

void free_value(const SchemaType& type, StableIValue value) {
  if (type.is_optional) {
    const std::unique_ptr<StableIValue> holder(unbox<StableIValue*>(value));
    if (!holder) return;
    value = *holder;
  }
  if (type.is_list) {
    auto* list = unbox<StableListHandle>(value);
    for (size_t i = 0, size = size_of(list); i < size; ++i) {
      free_value(type.item(), item_of(list, i));
    }
    torch_delete_list(list);
  } else if (type.kind == SchemaType::Kind::Tensor) {
    TensorDeleter()(unbox<AtenTensorHandle>(value));
  } else if (type.kind == SchemaType::Kind::String) {
    torch_delete_string(unbox<StringHandle>(value));
  }
}

}  // namespace

std::string_view text_of(StringHandle text) {
  size_t length = 0;
  const char* letters = nullptr;
  torch_string_length(text, &length);
  torch_string_c_str(text, &letters);
  return {letters, length};
}

size_t size_of(StableListHandle list) {
  size_t size = 0;
  torch_list_size(list, &size);
  return size;
}

StableIValue item_of(StableListHandle list, size_t index) {
  StableIValue item = 0;
  torch_list_get_item(list, index, &item);
  return item;
}

void free_boxed(std::span<const SchemaType> types, const StableIValue* stack) {
  for (const SchemaType& type : types) free_value(type, *stack++);
}

bool suits(std::string_view outline, std::span<const SchemaType> results, size_t tensor_count) {
  if (outline.empty()) {
    const auto is_plain = [](const SchemaType& type) { return !type.is_optional && !type.is_list; };
    return tensor_count == results.size() && std::ranges::all_of(results, is_plain);
  }
  if (static_cast<size_t>(std::ranges::count(outline, 'T')) != tensor_count) return false;
  const auto takes = [&](const SchemaType& type) { return take_result(outline, type); };
  return std::ranges::all_of(results, takes) && outline.empty();
}

void box_results(std::string_view outline, std::span<const SchemaType> results,
                 std::span<OwnedTensor> tensors, StableIValue* stack) {
  TILE_CHECK(suits(outline, results, tensors.size()), "results do not suit their schema");
  OwnedTensor* next = tensors.data();
  for (const SchemaType& type : results) *stack++ = box_result(outline, type, next);
}

void box_nothing(std::span<const SchemaType> results, StableIValue* stack) {
  for (const SchemaType& type : results) {
    AtenTensorHandle undefined = nullptr;
    if (!type.is_optional && !type.is_list) aoti_torch_new_uninitialized_tensor(&undefined);
    *stack++ = type.is_list && !type.is_optional ? box(new_list()) : box(undefined);
  }
}

}  // namespace tile
