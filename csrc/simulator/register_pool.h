#pragma once

#include <vector>

#include "csrc/simulator/team.h"

namespace tile::sim {

// setmaxnreg: the registers that a block's warpgroups pass among themselves, counted per thread.
class RegisterPool {
 public:
  // `registers` is what each thread starts with, or 0 if that is left to the compiler.
  RegisterPool(Scheduler& scheduler, Teams& warpgroups, int registers);

  void set(int count, bool is_increase);

 private:
  Scheduler& scheduler_;
  Teams& warpgroups_;
  std::vector<int> held_;  // For each warpgroup.
  int free_ = 0;
  std::vector<int> waiting_;
};

}  // namespace tile::sim
