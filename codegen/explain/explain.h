// Tells a user what the compiler makes of one function and config, and why any of it is slow.
#pragma once

#include <string>
#include <vector>

#include "codegen/config/config.h"
#include "codegen/machine/target.h"

namespace tile {

struct Remark {
  Location location;  // Line 0 is the whole kernel.
  std::string topic;  // Such as "dot" or "registers". That of a slow choice is kSlow.
  std::string text;
  std::string advice;

  static constexpr const char* kSlow = "slow";
};

// What ptxas or AMD's compiler said of the code. With no registers, none was at hand.
struct AssemblerReport {
  int64_t registers = 0;
  int64_t spill_bytes = 0;
  std::string log;
};

// No two are equal. It throws what compiling would, and needs no device.
std::vector<Remark> explain(const Function& traced, const Config& config, const Target& target,
                            const AssemblerReport& report);

}  // namespace tile
