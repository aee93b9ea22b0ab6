#pragma once

#include <string_view>

#include "codegen/config/config.h"
#include "codegen/gpu/survey/schedule.h"
#include "codegen/machine/rates.h"

namespace tile {

// A traced function as it will be launched, with a guess at all that decides how often its ops run.
struct GuessedFunction {
  GuessedFunction(const Function& traced, const Target& target);
  Function guessed;
  bool is_grid_known = false;
};

// One for each launch that the function becomes. Running the passes takes about a millisecond.
std::vector<Schedule> schedules_of(const GuessedFunction& function, const Config& config,
                                   const Target& target);

struct Price {
  double seconds = 0;      // Of the whole launch.
  std::string_view limit;  // What takes most of it, such as "the tensor cores".
};

Price price_of(const Schedule& schedule, const SmRates& rates, const Target& target);

}  // namespace tile
