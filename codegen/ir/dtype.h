#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tile {

enum class DType : uint8_t {
  Bool,
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  F8E4M3,
  F8E5M2,
  F8E4M3FNUZ,  // These two have no infinity and no -0, whose code is their only NaN.
  F8E5M2FNUZ,
  F16,
  BF16,
  F32,
  F64
};

std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

// Bytes in memory; a bool takes one.
int bytes_of(DType dtype);

constexpr bool is_float(DType dtype) { return dtype >= DType::F8E4M3; }
constexpr bool is_float8(DType dtype) { return is_float(dtype) && dtype < DType::F16; }
constexpr bool is_signed_int(DType dtype) { return dtype >= DType::I8 && dtype <= DType::I64; }
constexpr bool is_unsigned_int(DType dtype) { return dtype >= DType::U8 && dtype <= DType::U64; }
constexpr bool is_int(DType dtype) { return is_signed_int(dtype) || is_unsigned_int(dtype); }

// Floats that are stored narrow and computed on as f32.
constexpr bool is_narrow_float(DType dtype) { return is_float(dtype) && dtype < DType::F32; }

// One of PyTorch's dtypes, which the tensors of host code have. The IR computes with only some.
struct TorchDType {
  std::string_view name;  // What follows "torch.".
  DType stored;           // How a kernel sees its memory: as bytes, if the IR has no such dtype.
  int bytes;
};

// Null if there is none of that name.
const TorchDType* find_torch_dtype(std::string_view name);
std::string_view torch_name_of(DType dtype);

}  // namespace tile
