#include "codegen/ir/dtype.h"

#include <algorithm>
#include <array>

namespace tile {
namespace {

struct Row : TorchDType {
  std::string_view in_ir;
};

// Those that the IR has come first, in the order of the enum.
constexpr auto kRows = std::to_array<Row>({
    {{"bool", DType::Bool, 1}, "bool"},
    {{"int8", DType::I8, 1}, "i8"},
    {{"int16", DType::I16, 2}, "i16"},
    {{"int32", DType::I32, 4}, "i32"},
    {{"int64", DType::I64, 8}, "i64"},
    {{"uint8", DType::U8, 1}, "u8"},
    {{"uint16", DType::U16, 2}, "u16"},
    {{"uint32", DType::U32, 4}, "u32"},
    {{"uint64", DType::U64, 8}, "u64"},
    {{"float8_e4m3fn", DType::F8E4M3, 1}, "f8e4m3"},
    {{"float8_e5m2", DType::F8E5M2, 1}, "f8e5m2"},
    {{"float8_e4m3fnuz", DType::F8E4M3FNUZ, 1}, "f8e4m3fnuz"},
    {{"float8_e5m2fnuz", DType::F8E5M2FNUZ, 1}, "f8e5m2fnuz"},
    {{"float16", DType::F16, 2}, "f16"},
    {{"bfloat16", DType::BF16, 2}, "bf16"},
    {{"float32", DType::F32, 4}, "f32"},
    {{"float64", DType::F64, 8}, "f64"},
    {{"float4_e2m1fn_x2", DType::U8, 1}, ""},
    {{"float8_e8m0fnu", DType::U8, 1}, ""},
    {{"complex32", DType::U8, 4}, ""},
    {{"complex64", DType::U8, 8}, ""},
    {{"complex128", DType::U8, 16}, ""},
});

const Row& row_of(DType dtype) { return kRows.at(static_cast<size_t>(dtype)); }

}  // namespace

std::string_view name_of(DType dtype) { return row_of(dtype).in_ir; }
std::string_view torch_name_of(DType dtype) { return row_of(dtype).name; }
int bytes_of(DType dtype) { return row_of(dtype).bytes; }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kRows, name, &Row::in_ir);
  return found == kRows.end() || name.empty() ? std::nullopt : std::optional(found->stored);
}

const TorchDType* find_torch_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kRows, name, &Row::name);
  return found == kRows.end() ? nullptr : found;
}

}  // namespace tile
