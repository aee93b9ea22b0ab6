#pragma once

#include <nanobind/nanobind.h>

#include "codegen/ir/program.h"

namespace tile {

// Runs a program's guards, allocations and views on fake or meta tensors, whose sizes may be
// symbolic. Guards on addresses and devices count as holding. Gives the results, or None if the
// arguments do not fit. `allocate` takes sizes, strides and the names of a dtype and a device.
nanobind::object fake_results(const Program& program, const nanobind::list& arguments,
                              const nanobind::callable& allocate);

}  // namespace tile
