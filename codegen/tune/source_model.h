#pragma once

#include "codegen/tune/backends.h"

namespace tile {

// For a language that another compiler takes to a GPU. The native model ranks its tiles.
class SourceModel : public CostModel {
 public:
  SourceModel(const Function& function, Config& config, const Target& target)
      : CostModel(function, config, target), native_(make_gpu_model(function, config, target)) {
    resize(config);
  }

  Prediction predict(const Config& config) override {
    resize(config);
    return native_->predict(config);
  }
  Prediction estimate(const Config& config) override {
    resize(config);
    return native_->estimate(config);
  }

 private:
  OwnedModel native_;
};

}  // namespace tile
