// What the explanations for each kind of target share.
#pragma once

#include "codegen/explain/explain.h"
#include "codegen/ir/notes.h"
#include "codegen/passes/pass_runner.h"

namespace tile {

class Remarks {
 public:
  void add(Location location, std::string topic, std::string text, std::string advice = {});
  void add_slow(Location location, std::string reason, std::string advice) {
    add(location, Remark::kSlow, std::move(reason), std::move(advice));
  }

  // Collects the notes of the passes. If they start again, the earlier run's are forgotten.
  PassObserver observer();

  std::vector<Remark> finish() &&;

 private:
  std::vector<Remark> remarks_;
  std::vector<Note> notes_;
  std::string first_pass_;
};

// "1 stage", "4,096 blocks".
std::string counted(int64_t count, std::string_view noun);

std::string_view instruction_of(MatrixUnit unit);

void explain_for_gpu(const Function& guessed, const Config& config, const Target& target,
                     const AssemblerReport& report, Remarks& remarks);
void explain_for_cpu(const Function& guessed, const Config& config, const Target& target,
                     Remarks& remarks);

}  // namespace tile
