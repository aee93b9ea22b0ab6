// The cache folder. Whatever touches the disk releases the GIL.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "csrc/bindings/bindings.h"
#include "csrc/bindings/interpreter.h"
#include "csrc/cache/store.h"

namespace nb = nanobind;

namespace tile {
namespace {

nb::handle python_warning_handler;  // Kept alive for ever.

struct HeldLock {
  std::unique_ptr<FileLock> lock;
};

std::optional<HeldLock> lock_entry(const Store& store, Section section, std::string_view name,
                                   std::optional<double> timeout) {
  const auto start = std::chrono::steady_clock::now();
  std::unique_ptr<FileLock> lock = store.lock(section, name, [&] {
    check_signals();
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    return !timeout || waited.count() < *timeout;
  });
  return lock ? std::optional(HeldLock{std::move(lock)}) : std::nullopt;
}

std::optional<nb::bytes> read_entry(const Store& store, Section section, std::string_view name) {
  const std::optional<std::string> bytes = without_gil([&] { return store.read(section, name); });
  return bytes ? std::optional(to_bytes(*bytes)) : std::nullopt;
}

void bind_store(nb::module_& module) {
  nb::enum_<Section>(module, "Section")
      .value("Binaries", Section::Binaries)
      .value("Tuning", Section::Tuning);
  nb::class_<Store::Entry>(module, "CacheEntry")
      .def_ro("name", &Store::Entry::name)
      .def_ro("bytes", &Store::Entry::bytes)
      .def_ro("last_used", &Store::Entry::last_used);
  nb::class_<HeldLock>(module, "CacheLock")
      .def("__enter__", [](const HeldLock& /*held*/) {})
      .def("__exit__", [](HeldLock& held, const nb::args& /*error*/) { held.lock.reset(); });
  nb::class_<Store>(module, "Store")
      .def_static("from_environment", Store::from_environment)
      .def_prop_ro("folder", [](const Store& store) { return to_text(store.folder()); })
      .def_prop_ro("capacity", &Store::capacity)
      .def("read", read_entry)
      .def("write",
           [](const Store& store, Section section, std::string_view name, const nb::bytes& bytes) {
             const std::string_view view = view_of(bytes);
             return without_gil([&] { return store.write(section, name, view); });
           })
      .def("lock", lock_entry, nb::arg(), nb::arg(), nb::arg("timeout").none() = nb::none(),
           WithoutGil())
      .def("list", &Store::list, nb::arg(), nb::arg("prefix") = "", WithoutGil())
      .def("clear", &Store::clear, WithoutGil());
}

}  // namespace

void bind_cache(nb::module_& module) {
  bind_store(module);
  module.def("entry_name", entry_name);
  module.def("on_cache_warning", [](nb::object handler) {
    python_warning_handler = handler.release();
    set_cache_warning_handler([](const std::string& message) {
      const nb::gil_scoped_acquire gil;
      python_warning_handler(to_text(message));
    });
  });
}

}  // namespace tile
