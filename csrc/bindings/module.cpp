#include "csrc/bindings/bindings.h"

NB_MODULE(_C, module) {
  // Kernels and operators live in globals until the process ends.
  nanobind::set_leak_warnings(false);
  tile::bind_errors(module);
  tile::bind_internals(module);
  tile::bind_trace(module);
  tile::bind_config(module);
  tile::bind_compiler(module);
  tile::bind_source(module);
  tile::bind_host(module);
  tile::bind_runtime(module);
  tile::bind_program(module);
  tile::bind_gradients(module);
  tile::bind_shortcuts(module);
  tile::bind_tune(module);
  tile::bind_cache(module);
  tile::bind_bundles(module);
}
