// Attributes are a dict in Python.
#pragma once

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "codegen/ir/attributes.h"

template <>
struct nanobind::detail::type_caster<tile::Attributes> {
  NB_TYPE_CASTER(tile::Attributes, const_name("dict[str, typing.Any]"))
  using Entries = std::map<std::string, tile::Attribute>;

  bool from_python(handle given, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    Entries entries;
    if (!try_cast(given, entries)) return false;
    value = {};
    for (const auto& entry : entries) value.set(entry);
    return true;
  }

  static handle from_cpp(const Value& attributes, rv_policy policy,
                         cleanup_list* cleanup) noexcept {
    return make_caster<Entries>::from_cpp(
        Entries(attributes.entries().begin(), attributes.entries().end()), policy, cleanup);
  }
};
