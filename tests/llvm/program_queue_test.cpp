#include "csrc/cpu/program_queue.h"

#include <gtest/gtest.h>

#include <thread>

namespace tile {
namespace {

TEST(ProgramQueue, DealsEachProgramOnceHoweverManyWorkersCome) {
  for (const int64_t programs : {0, 3, 16, 1001}) {
    for (const size_t present : {1, 5}) {
      ProgramQueue queue(programs, 5);
      std::vector<std::atomic<int>> runs(programs);
      const auto count = [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) ++runs.at(i);
      };
      std::vector<std::jthread> threads;
      for (size_t i = 0; i < present; ++i) threads.emplace_back([&, i] { queue.drain(i, count); });
      threads.clear();
      EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), programs);
    }
  }
}

}  // namespace
}  // namespace tile
