#include "csrc/runtime/shim.h"

#include <map>

namespace tile {
namespace {

const std::map<std::string_view, int32_t>& dtype_codes() {
  static const std::map<std::string_view, int32_t> codes = {
      {"bool", aoti_torch_dtype_bool()},
      {"int8", aoti_torch_dtype_int8()},
      {"int16", aoti_torch_dtype_int16()},
      {"int32", aoti_torch_dtype_int32()},
      {"int64", aoti_torch_dtype_int64()},
      {"uint8", aoti_torch_dtype_uint8()},
      {"uint16", aoti_torch_dtype_uint16()},
      {"uint32", aoti_torch_dtype_uint32()},
      {"uint64", aoti_torch_dtype_uint64()},
      {"float4_e2m1fn_x2", torch_dtype_float4_e2m1fn_x2()},
      {"float8_e8m0fnu", torch_dtype_float8_e8m0fnu()},
      {"float8_e4m3fn", aoti_torch_dtype_float8_e4m3fn()},
      {"float8_e4m3fnuz", aoti_torch_dtype_float8_e4m3fnuz()},
      {"float8_e5m2", aoti_torch_dtype_float8_e5m2()},
      {"float8_e5m2fnuz", aoti_torch_dtype_float8_e5m2fnuz()},
      {"float16", aoti_torch_dtype_float16()},
      {"bfloat16", aoti_torch_dtype_bfloat16()},
      {"float32", aoti_torch_dtype_float32()},
      {"float64", aoti_torch_dtype_float64()},
      {"complex32", aoti_torch_dtype_complex32()},
      {"complex64", aoti_torch_dtype_complex64()},
      {"complex128", aoti_torch_dtype_complex128()}};
  return codes;
}

}  // namespace

std::optional<int32_t> torch_dtype_code(std::string_view name) {
  const auto found = dtype_codes().find(name);
  return found == dtype_codes().end() ? std::nullopt : std::optional(found->second);
}

std::string_view torch_dtype_name(int32_t code) {
  for (const auto& [name, known] : dtype_codes()) {
    if (known == code) return name;
  }
  return "";
}

std::pair<int32_t, int32_t> parse_device(const std::string& device) {
  uint32_t type = 0;
  int32_t index = 0;
  check_torch(torch_parse_device_string(device.c_str(), &type, &index), "parse a device");
  return {static_cast<int32_t>(type), index};
}

}  // namespace tile
