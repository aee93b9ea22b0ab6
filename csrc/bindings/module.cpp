#include <exception>

#include "csrc/bindings/bindings.h"

namespace nb = nanobind;

namespace tile {
namespace {

nb::object make_error(const char* kind, const char* message) {
  const nb::module_ errors = nb::module_::import_("torch_tile.exc");
  return nb::getattr(errors, kind, errors.attr("Base"))(message);
}

void set_error(nb::handle error) { PyErr_SetObject(error.type().ptr(), error.ptr()); }

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const LocatedError& error) {
    const nb::object made = make_error(error.kind.c_str(), error.what());
    set_error(made.attr("at")(error.file.c_str(), error.location.line));
  } catch (const UserError& error) {
    set_error(make_error(error.kind.c_str(), error.what()));
  } catch (const InternalError& error) {
    const std::string message = cat("This is a bug in torch-tile: ", error.what());
    set_error(make_error("InternalError", message.c_str()));
  }
}

}  // namespace
}  // namespace tile

NB_MODULE(_C, module) {
  nb::register_exception_translator(tile::translate);
#if __has_include("csrc/bindings/trace.cpp")
  tile::bind_trace(module);
#endif
}
