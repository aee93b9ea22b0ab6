// How the numbers of host code pass between Python and C++.
#pragma once

#include <cmath>

#include "codegen/trace/host/symbol.h"
#include "csrc/bindings/attributes.h"

namespace tile {

// What Python holds of a number that is no plain one.
struct SymbolHandle {
  explicit SymbolHandle(host::Symbol symbol = {})
      : symbol(symbol),
        owner(symbol.builder() ? symbol.builder()->weak_from_this().lock() : nullptr) {}

  host::Symbol symbol;
  std::shared_ptr<host::HostBuilder> owner;
};

// For an int of over 64 bits.
inline std::optional<double> as_long_int(nanobind::handle number) {
  int sign = 0;
  if (nanobind::isinstance<nanobind::int_>(number))
    PyLong_AsLongLongAndOverflow(number.ptr(), &sign);
  if (sign == 0) return std::nullopt;
  double near = 0;
  return nanobind::try_cast(number, near) ? near : sign * HUGE_VAL;
}

}  // namespace tile

// From a plain number or a HostScalar, and to a plain number or a Symbol. An int of over 64 bits
// becomes the nearest float, which still compares as it should and is refused as a size.
template <>
struct nanobind::detail::type_caster<tile::host::Symbol> {
  NB_TYPE_CASTER(tile::host::Symbol, const_name("typing.Any"))

  bool from_python(handle given, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    int64_t whole = 0;
    if (isinstance<bool_>(given)) {
      value = {{given.is(Py_True) ? 1 : 0}, tile::DType::Bool};
    } else if (isinstance<float_>(given)) {
      value = Value::real(PyFloat_AsDouble(given.ptr()));
    } else if (const auto near = tile::as_long_int(given)) {
      value = Value::real(*near);
    } else if (tile::SymbolHandle held; try_cast(getattr(given, "symbol", given), held)) {
      value = held.symbol;
    } else if (PyIndex_Check(given.ptr()) != 0 && try_cast(given, whole)) {
      value = whole;
    } else {
      return false;
    }
    return true;
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): only if Python has no memory for a number
  static handle from_cpp(const Value& symbol, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    if (symbol.builder()) return nanobind::cast(tile::SymbolHandle{symbol}).release();
    return tile::to_python(symbol.hint(), symbol.dtype()).release();
  }
};
