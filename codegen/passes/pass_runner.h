#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "codegen/ir/verify.h"

namespace tile {

// Called after each pass, if set.
using PassObserver = std::function<void(std::string_view pass, const Function&)>;

// Runs passes on one function. After each, it verifies the function and shows it to the observer.
//
//   const PassRunner run(function, observer);
//   run("bind_config", bind_config, config, lanes);
class PassRunner {
 public:
  PassRunner(Function& function, PassObserver observer)
      : function_(function), observer_(std::move(observer)) {}

  template <class Pass, class... Arguments>
  void operator()(std::string_view name, const Pass& pass, Arguments&&... arguments) const {
    pass(function_, std::forward<Arguments>(arguments)...);
    try {
      verify(function_);
    } catch (const InternalError& error) {
      throw InternalError(cat("after ", name, ": ", error.what()));
    }
    if (observer_) observer_(name, function_);
  }

 private:
  Function& function_;
  PassObserver observer_;
};

}  // namespace tile
