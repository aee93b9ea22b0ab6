// For passes that give a launch further buffers, or put further launches beside it.
#pragma once

#include "codegen/config/config.h"
#include "codegen/trace/host/symbol.h"

namespace tile {

// What an integer that a kernel computes before its grid will be. `argument` gives that of a param.
host::Symbol on_host(host::HostBuilder& host, const Value* integer, const Ints& block_sizes,
                     const std::function<Value*(const Op* param)>& argument);

// `configs` has one for each kernel of the program, and is kept so.
class LaunchEditor {
 public:
  LaunchEditor(Program& program, std::vector<Config>& configs)
      : program_(program), configs_(configs), host_(program) {}

  host::HostBuilder& host() { return host_; }
  std::vector<Op*> launches() const { return find_all(*program_.body, OpKind::Launch); }
  Function& kernel_of(const Op* launch) const { return program_.kernels.at(number_of(launch)); }
  Config& config_of(const Op* launch) const { return configs_.at(number_of(launch)); }

  // What an integer that the launch's kernel computes before its grid will be.
  host::Symbol on_host(const Op* launch, const Value* integer);

  // A new buffer on the launch's device, just before the launch.
  Value* allocate(Op* launch, DType dtype, const host::Symbols& sizes,
                  const host::Symbols& strides);

  // Adds a kernel, and a launch of it where the builder stands. References to the other kernels and
  // their configs stay valid no longer.
  Op* launch(Builder at, Function kernel, Config config, Values arguments);

 private:
  static size_t number_of(const Op* launch) { return launch->attributes.integer("kernel"); }

  Program& program_;
  std::vector<Config>& configs_;
  host::HostBuilder host_;
};

}  // namespace tile
