// The GIL, signals, and strings that are not text.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace tile {

using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

template <class Work>
auto without_gil(const Work& work) {
  const nanobind::gil_scoped_release no_gil;
  return work();
}

// For a long wait without the GIL. Throws what a signal's handler raises, such as Ctrl-C's.
inline void check_signals() {
  const nanobind::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

inline nanobind::bytes to_bytes(std::string_view bytes) {
  return nanobind::bytes(bytes.data(), bytes.size());
}

inline std::string_view view_of(const nanobind::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

// For what holds a path, which need not be UTF-8.
inline nanobind::object to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeFSDefaultAndSize(text.begin(), std::ssize(text));
  if (!decoded) throw nanobind::python_error();
  return nanobind::steal(decoded);
}

}  // namespace tile
