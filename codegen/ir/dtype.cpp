#include "codegen/ir/dtype.h"

#include <array>

namespace tile {
namespace {

struct Row {
  std::string_view name;
  int bytes;
};

// In the order of the enum.
constexpr auto kRows = std::to_array<Row>({{"bool", 1},
                                           {"i8", 1},
                                           {"i16", 2},
                                           {"i32", 4},
                                           {"i64", 8},
                                           {"u8", 1},
                                           {"u16", 2},
                                           {"u32", 4},
                                           {"u64", 8},
                                           {"f8e4m3", 1},
                                           {"f8e5m2", 1},
                                           {"f8e4m3fnuz", 1},
                                           {"f8e5m2fnuz", 1},
                                           {"f16", 2},
                                           {"bf16", 2},
                                           {"f32", 4},
                                           {"f64", 8}});

}  // namespace

std::string_view name_of(DType dtype) { return kRows.at(static_cast<size_t>(dtype)).name; }

int bytes_of(DType dtype) { return kRows.at(static_cast<size_t>(dtype)).bytes; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (kRows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace tile
