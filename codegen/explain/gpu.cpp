// Puts a Schedule into words.
#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/explain/remarks.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/text.h"
#include "codegen/machine/matrix_units.h"
#include "codegen/schedule_for_gpu.h"
#include "codegen/tune/gpu_price.h"

namespace tile {
namespace {

using Unit = Schedule::Unit;
using Way = Schedule::Way;

// In a shorter kernel, the launch takes most of the time.
constexpr double kLongSeconds = 10e-6;
// A few spilled registers stay in L1, and are seldom in an inner loop.
constexpr int64_t kHarmlessSpillBytes = 64;
constexpr int64_t kNarrowBytes = 8;

std::string with_unit(double seconds) {
  const int64_t micro = std::llround(seconds * 1e6);
  return micro < 10000 ? cat(micro, " us") : cat(micro / 1000, " ms");
}

class GpuExplainer {
 public:
  GpuExplainer(const Schedule& schedule, const Target& target, const AssemblerReport& report,
               Remarks& remarks)
      : schedule_(schedule),
        target_(target),
        report_(report),
        remarks_(remarks),
        price_(price_of(schedule, rates_of(target, !schedule.dots.empty()), target)) {
    for (const Schedule::Access& access : schedule.accesses) moved_ += bytes_of(access);
  }

  void run() const {
    explain_grid();
    explain_registers();
    explain_occupancy();
    remarks_.add(
        {}, "time",
        cat("about ", with_unit(price_.seconds), " by the cost model, bound by ", price_.limit));
    for (const Schedule::Access& access : schedule_.accesses) explain_access(access);
    for (const Schedule::Dot& dot : schedule_.dots) explain_dot(dot);
    for (const Schedule::Move& move : schedule_.moves) {
      remarks_.add(move.location, "move",
                   cat(print(move.tile), " changes threads through shared memory"));
    }
  }

 private:
  static double bytes_of(const Schedule::Access& access) {
    return access.runs * static_cast<double>(access.tile.bytes());
  }

  void explain_grid() const {
    std::string grid = cat("about ", counted(schedule_.blocks, "block"));
    if (schedule_.is_persistent) grid += ", persistent";
    if (schedule_.cluster > 1) grid += cat(", in clusters of ", schedule_.cluster);
    remarks_.add({}, "grid", cat(grid, ", for ", counted(target_.num_sms, "SM")));
    std::string threads = cat(schedule_.threads);
    if (schedule_.producer_threads > 0)
      threads += cat(" that compute, and ", schedule_.producer_threads, " that fill rings");
    remarks_.add({}, "threads", threads);
    if (2 * schedule_.blocks > target_.num_sms || price_.seconds < kLongSeconds) return;
    remarks_.add_slow({},
                      cat("only ", schedule_.blocks, " of the ", target_.num_sms, " SMs have work"),
                      "lower the block sizes of the top-level loop, tile another dimension in it, "
                      "or set loop_splits");
  }

  bool is_assembled() const { return report_.registers > 0; }

  void explain_registers() const {
    const int64_t spilled = report_.spill_bytes;
    std::string text = cat(report_.registers, " for each thread");
    if (schedule_.moves_registers)
      text += cat(" at launch, and up to ", schedule_.most_registers, " for those that compute");
    text += spilled > 0 ? cat("; ", counted(spilled, "byte"), " spilled") : "; no spills";
    if (!is_assembled()) {
      text = cat("about ", schedule_.registers, " of ", schedule_.most_registers,
                 " for each thread, by our estimate");
    }
    remarks_.add({}, "registers", text);
    const char* advice = "lower the block sizes, or set reduction_loops for a long `:`";
    if (is_assembled() ? spilled > kHarmlessSpillBytes : schedule_.spills()) {
      remarks_.add_slow({},
                        cat("the tiles spill from the ", schedule_.most_registers,
                            " registers that a thread can have"),
                        advice);
    }
    if (report_.log.find("instructions are serialized") != std::string::npos) {
      remarks_.add_slow({}, "ptxas waits for each wgmma before it starts the next",
                        "lower the block sizes, and remove any print");
    }
  }

  void explain_occupancy() const {
    const int64_t threads = schedule_.threads + schedule_.producer_threads;
    const int64_t shared = schedule_.shared_bytes;
    const int64_t blocks = is_assembled()
                               ? blocks_per_sm(threads, report_.registers, shared, target_)
                               : schedule_.blocks_per_sm;
    const char* limit = blocks_per_sm(threads, 1, 0, target_) == blocks        ? "threads"
                        : blocks_per_sm(threads, 1, shared, target_) == blocks ? "shared memory"
                                                                               : "registers";
    remarks_.add({}, "shared",
                 cat(counted(shared, "byte"), " of ", target_.shared_bytes >> 10, " KiB"));
    remarks_.add(
        {}, "occupancy",
        cat(counted(blocks, "block"), " on each SM, or ",
            counted(blocks * threads / target_.warp_size, "warp"), ", limited by ", limit));
  }

  void explain_dot(const Schedule::Dot& dot) const {
    constexpr std::array kRoutes{"in registers", "staged in shared memory", "from a ring"};
    const auto route = [&](size_t i) { return kRoutes.at(static_cast<size_t>(dot.routes[i])); };
    const int64_t depth = kWgmmaDepthBytes / tile::bytes_of(dot.operands[0].dtype);
    const std::string instruction =
        dot.unit == Unit::Warpgroups
            ? cat("wgmma m", kWgmmaRows, "n", dot.columns_of_warp, "k", depth)
            : std::string(
                  instruction_of(dot.unit == Unit::Warps ? target_.matrix_unit : MatrixUnit::None));
    remarks_.add(dot.location, "dot",
                 cat(print(dot.operands[0]), " @ ", print(dot.operands[1]), " by ", instruction,
                     "; left ", route(0), ", right ", route(1)));
  }

  void explain_access(const Schedule::Access& access) const {
    std::string text = cat(access.tensor, " ", print(access.tile));
    if (access.way == Way::Tma) {
      text += " by TMA";
    } else if (!access.tile.shape.empty()) {
      text += cat(access.way == Way::AsyncCopies ? " by cp.async, " : ", ",
                  counted(access.width, "byte"), " at a time");
    }
    if (access.stages > 0) {
      text += cat(", into a ring of ", counted(access.stages, "stage"));
    } else if (access.is_early) {
      text += ", a trip ahead";
    }
    remarks_.add(access.location, std::string(name_of(access.kind)), text);
    // One that moves a small share of the bytes cannot cost much.
    if (price_.seconds >= kLongSeconds && 8 * bytes_of(access) >= moved_) judge(access);
  }

  void judge(const Schedule::Access& access) const {
    if (access.stages == 1 && access.streams && access.runs >= 4) {
      remarks_.add_slow(
          access.location,
          cat("the ring of ", access.tensor, " has one stage, so each dot waits for its load"),
          "lower the block sizes, or raise num_stages");
    }
    const bool is_narrow = access.way != Way::Tma && access.width < kNarrowBytes &&
                           access.own_bytes >= 2 * kNarrowBytes && access.kind != OpKind::Atomic;
    if (!is_narrow) return;
    const std::string what =
        cat(access.tensor, " moves ", counted(access.width, "byte"), " at a time, since ");
    if (access.is_strided) {
      remarks_.add_slow(access.location,
                        cat(what, "its lanes are not known to be neighbours in memory"),
                        "index the tensor's contiguous dimension with a tile or a `:`");
    } else if (access.aligned_bytes < kNarrowBytes) {
      remarks_.add_slow(access.location, cat(what, "its rows or its mask are aligned to no more"),
                        "make strides, offsets and the edges of masks multiples of 16 bytes");
    }
  }

  const Schedule& schedule_;
  const Target& target_;
  const AssemblerReport& report_;
  Remarks& remarks_;
  Price price_;
  double moved_ = 0;  // Bytes, by one block.
};

}  // namespace

void explain_for_gpu(const Function& guessed, const Config& config, const Target& target,
                     const AssemblerReport& report, Remarks& remarks) {
  const auto [function, machine] = schedule_for_gpu(guessed, config, target, remarks.observer());
  check_shared_bytes(function, machine);
  GpuExplainer(read_schedule(function, machine), machine, report, remarks).run();
}

}  // namespace tile
