#pragma once

#include "codegen/tune/gpu_model.h"

namespace tile {

class GpuDotModel : public GpuModel {
 public:
  GpuDotModel(const Function& function, Config& config, const Target& target);

  std::vector<Knob> knobs() const override;
  Prediction predict(const Config& config) override;

 protected:
  // The least shared memory that the TMA stores of two warpgroups take.
  static constexpr int64_t kStagingBytes = 16384;

  // One step of the loop around the dots.
  struct DotStep {
    double arithmetic = 0;  // Cycles.
    double between = 0;     // Elements that are worked on between its dots.
    int64_t streamed = 0;   // Bytes loaded for the step,
    int64_t resident = 0;   // and once for the program.
    int64_t registers = 0;  // Of each thread.
    int64_t widest = 0;     // The most of them in one result.
    int64_t warpgroups = 1;
    int64_t least_shared = 0;  // Bytes without which loads and dots would not overlap.

    int64_t shared_bytes(int64_t stages) const { return stages * streamed + resident; }
  };

  DotStep dot_step(const Config& config) const;
  double dot_cycles(const DotStep& step, int64_t splits) const;
  double wgmma_cycles(const DotStep& step, int64_t splits, int64_t stages) const;
  int64_t fitting_stages(const DotStep& step) const;
  double beside_memory(double cycles) const;
  bool uses_wgmma() const { return !dots_.empty() && on_wgmma(dots_[0]); }
  bool on_wgmma(const Op* dot) const;
  bool transposes_right_operand(const Op* dot) const;
  bool on_warp_units(const Op* dot) const;
  bool uses_warp_units() const { return !dots_.empty() && on_warp_units(dots_[0]); }

 private:
  Ints sizes_for(int axis) const override;
  bool streams(const Shape& shape) const;
  bool is_chained(const Op* dot) const;
  DotStep warp_step(const Config& config) const;
  double dot_steps(int64_t splits) const;
  int64_t threads_for(const Config& config) const;
  Prediction predict_wgmma(const Config& config, int64_t splits) const;
  Prediction predict_warp_units(const Config& config, int64_t splits) const;
  Prediction predict_cuda_cores(const Config& config, int64_t splits) const;

  bool works_on_rows_;
  std::vector<const Op*> chained_;  // Dots whose left operand is computed from another dot.
};

}  // namespace tile
