#include "codegen/ir/torch_dtype.h"

#include <algorithm>
#include <array>

namespace tile {
namespace {

// Those that the IR has come first.
constexpr auto kTorchDTypes = std::to_array<TorchDType>({
    {"bool", DType::Bool, 1},
    {"int8", DType::I8, 1},
    {"int16", DType::I16, 2},
    {"int32", DType::I32, 4},
    {"int64", DType::I64, 8},
    {"uint8", DType::U8, 1},
    {"uint16", DType::U16, 2},
    {"uint32", DType::U32, 4},
    {"uint64", DType::U64, 8},
    {"float8_e4m3fn", DType::F8E4M3, 1},
    {"float8_e5m2", DType::F8E5M2, 1},
    {"float8_e4m3fnuz", DType::F8E4M3FNUZ, 1},
    {"float8_e5m2fnuz", DType::F8E5M2FNUZ, 1},
    {"float16", DType::F16, 2},
    {"bfloat16", DType::BF16, 2},
    {"float32", DType::F32, 4},
    {"float64", DType::F64, 8},
    {"float4_e2m1fn_x2", DType::U8, 1},
    {"float8_e8m0fnu", DType::U8, 1},
    {"complex32", DType::U8, 4},
    {"complex64", DType::U8, 8},
    {"complex128", DType::U8, 16},
});

}  // namespace

const TorchDType* find_torch_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kTorchDTypes, name, &TorchDType::name);
  return found == kTorchDTypes.end() ? nullptr : found;
}

std::string_view torch_name_of(DType dtype) {
  return std::ranges::find(kTorchDTypes, dtype, &TorchDType::stored)->name;
}

}  // namespace tile
