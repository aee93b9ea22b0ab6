// Lays out shared memory. It tries depths from the most wanted down, and keeps the first that fit:
//
//   | streaming rings | resident rings | buffers of TMA stores | scratch | mbarriers |
//
// Only scratch is reused, by ops whose lives do not overlap. A product in tiles of 128 x 256 x 64
// takes 48 KiB for each stage of bf16, so an H100's 227 KiB hold four.
#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/gpu/survey/survey.h"
#include "codegen/ir/text.h"
#include "codegen/machine/matrix_units.h"

namespace tile {
namespace {

constexpr int64_t kMostCopyStages = 4;
// So many stages, with so many bytes in all, keep enough loads in flight.
constexpr int64_t kAmpleStages = 4;
constexpr int64_t kAmpleBytes = 64 << 10;
// Smaller buffers are not worth the barrier that reusing their memory costs.
constexpr int64_t kReuseBytes = 2048;

struct Depths {
  int64_t streaming;  // Stages of the rings that inner loops fill.
  int64_t resident;   // Stages of those filled once for each program.
  int64_t staging;    // Buffers of each warp of a TMA store.
  // Whether staged operands of one trip take turns in one buffer, at the price of more barriers.
  bool crowded = true;
  bool alternates = false;  // Whether an operand that a loop stages has two buffers.
};

class Allocator {
 public:
  Allocator(const Function& function, const Target& target)
      : rings_(find_all(*function.body, OpKind::Ring)),
        stores_(find_all(*function.body, OpKind::TmaStore)),
        scratch_(find_scratch(function, target)),
        warps_(function.attributes.integer("threads") / target.warp_size),
        has_barriers_(function.attributes.has("producer_threads")) {
    std::ranges::stable_partition(rings_,
                                  [](const Op* op) { return op->attributes.flag("streams"); });
    int clock = 0;
    number(*function.body, clock);
  }

  // Sets every offset, and returns the bytes used.
  int64_t lay_out(const Depths& depths) {
    end_ = 0;
    int64_t streaming_end = 0;
    for (Op* ring : rings_) {
      const int64_t stages = ring->attributes.flag("streams") ? depths.streaming : depths.resident;
      const SharedTile tile = SharedTile::of(ring);
      ring->attributes.set("stages", stages);
      ring->attributes.set("offset", append(stages * tile.bytes(), tile.alignment()));
      if (ring->attributes.flag("streams")) streaming_end = end_;
    }
    lay_out_staging(depths.staging);
    for (Scratch& scratch : scratch_) alternate(scratch, depths.alternates);
    lay_out_scratch(depths.crowded, has_barriers_ ? streaming_end : 0);
    for (Op* ring : rings_) {
      if (!has_barriers_) break;
      ring->attributes.set("barriers", append(ring->attributes.integer("stages") * 2 * 8, 8));
    }
    return end_;
  }

  // The buffers with which no store of an inner loop waits for itself; 0 if there is no such store.
  int64_t staging_for_loops() const {
    int64_t buffers = 0;
    for (const Op* store : stores_) {
      if (store->attributes.flag("streams"))
        buffers = std::max(buffers, SharedTile::panels_of_tma_store(store));
    }
    return buffers;
  }

  bool has_resident() const {
    return !rings_.empty() && !rings_.back()->attributes.flag("streams");
  }

  int64_t ample_stages() const {
    int64_t bytes = 0;
    for (const Op* ring : rings_)
      bytes += ring->attributes.flag("streams") ? SharedTile::of(ring).bytes() : 0;
    return std::clamp(ceil_div(kAmpleBytes, std::max<int64_t>(bytes, 1)), kAmpleStages,
                      kMostStages);
  }

  int64_t most_panels() const {
    int64_t panels = 1;
    for (const Op* store : stores_)
      panels = std::max(panels, SharedTile::panels_of_tma_store(store));
    return panels;
  }

  void store_directly() const {
    for (Op* store : stores_) {
      store->kind = OpKind::Store;
      store->operands.pop_back();
      store->attributes = {{"dims", store->attributes.ints("dims")},
                           {"adds", store->attributes.integer("adds", 0)}};
    }
  }

  bool stages_in_loops() const {
    return has_barriers_ && std::ranges::any_of(scratch_, can_alternate);
  }

  std::string describe_largest() const {
    std::vector<std::pair<int64_t, const Op*>> tiles;
    for (const Op* ring : rings_) tiles.emplace_back(SharedTile::of(ring).bytes(), ring);
    for (const Scratch& scratch : scratch_) tiles.emplace_back(scratch.bytes, scratch.op);
    std::ranges::stable_sort(tiles, std::greater{}, &std::pair<int64_t, const Op*>::first);
    tiles.resize(std::min<size_t>(tiles.size(), 3));
    return join(tiles, ", ", [](const auto& tile) {
      const Type& type = tile.second->result()->type;
      return cat(print(Type::tile(type.dtype, type.shape)), " on line ", tile.second->location.line,
                 " (", tile.first, " bytes)");
    });
  }

 private:
  void number(const Block& block, int& clock) {
    for (const auto& op : block.ops) {
      starts_[op.get()] = clock++;
      for (const auto& inner : op->blocks) number(*inner, clock);
      ends_[op.get()] = clock++;
    }
  }

  int64_t append(int64_t bytes, int64_t alignment) {
    const int64_t offset = round_up(end_, alignment);
    end_ = offset + bytes;
    return offset;
  }

  // Warpgroups then need not wait for each other's dots before they write the next trip's operand.
  static void alternate(Scratch& scratch, bool is_wanted) {
    Op* op = scratch.op;
    if (!can_alternate(scratch)) return;
    op->attributes.set("alternates", int64_t{is_wanted});
    scratch.bytes = SharedTile::of(op).bytes() * (is_wanted ? 2 : 1);
  }

  static bool can_alternate(const Scratch& scratch) {
    const Op* op = scratch.op;
    return op->is(OpKind::Stage) && op->attributes.flag("swizzled") &&
           is_innermost_loop(op->parent->parent) && op->attributes.flag("streams");
  }

  // A warp's stores go round the same buffers, and each ends where the next begins.
  void lay_out_staging(int64_t buffers) {
    if (stores_.empty() || buffers == 0) return;
    int64_t bytes = 0;
    for (const Op* store : stores_) {
      buffers = std::gcd(buffers, SharedTile::panels_of_tma_store(store));
      bytes = std::max(bytes, SharedTile::for_tma_store(store).bytes());
    }
    // A buffer is twice as long as its swizzle's pattern.
    const int64_t offset = append(warps_ * buffers * bytes, bytes / 2);
    for (Op* store : stores_) {
      store->attributes.set("buffers", buffers);
      store->attributes.set("buffer_bytes", bytes);
      store->attributes.set("offset", offset);
    }
  }

  // First fit, among the buffers whose lives overlap. A producer has no more to load by the time
  // of an exchange, which may therefore lie {over_rings}, in their first `spare` bytes.
  void lay_out_scratch(bool crowded, int64_t spare) {
    const int64_t base = end_;
    for (auto next = scratch_.begin(); next != scratch_.end(); ++next) {
      if (next->op->is(OpKind::Exchange) && next->op->attributes.has("combine") && has_barriers_) {
        const int64_t bytes = round_up(next->bytes, next->alignment);
        next->op->attributes.set("over_rings", int64_t{bytes <= spare});
        if (bytes <= spare) {
          next->op->attributes.set("offset", spare -= bytes);
          continue;
        }
      }
      int64_t offset = round_up(base, next->alignment);
      for (auto placed = scratch_.begin(); placed != next;) {
        const int64_t begin = placed->op->attributes.integer("offset");
        const bool is_live = placed->bytes < kReuseBytes ||
                             (!crowded && placed->op->parent == next->op->parent) ||
                             ends_.at(placed->last) >= starts_.at(next->op);
        if (is_live && offset < begin + placed->bytes && begin < offset + next->bytes) {
          offset = round_up(begin + placed->bytes, next->alignment);
          placed = scratch_.begin();
        } else {
          ++placed;
        }
      }
      next->op->attributes.set("offset", offset);
      end_ = std::max(end_, offset + next->bytes);
    }
  }

  std::vector<Op*> rings_;
  std::vector<Op*> stores_;
  std::vector<Scratch> scratch_;
  int64_t warps_;
  bool has_barriers_;
  std::unordered_map<const Op*, int> starts_;
  std::unordered_map<const Op*, int> ends_;
  int64_t end_ = 0;
};

// As many as fit with 256 registers for each thread, beyond which AMD's are of another kind.
void ask_for_blocks(Function& function, const Target& target) {
  Attributes& facts = function.attributes;
  const int64_t blocks =
      std::min(target.registers / (256 * facts.integer("threads")),
               target.shared_bytes / std::max<int64_t>(facts.integer("shared_bytes"), 1));
  facts.set("least_blocks", std::max<int64_t>(blocks, 1));
}

// A lone warpgroup waits for each of its dots, so a second block gains more than deeper rings.
bool wants_second_block(const Function& function, const Target& target) {
  return function.attributes.has("producer_threads") &&
         function.attributes.integer("threads") == kWarpgroupThreads &&
         constant_int(grid_of(function)->operand(0)) >= 2 * target.num_sms;
}

}  // namespace

void allocate_shared(Function& function, const Config& config, const Target& target) {
  Allocator allocator(function, target);
  const auto fits = [&](const Depths& depths, int64_t limit) {
    const int64_t bytes = allocator.lay_out(depths);
    function.attributes.set("shared_bytes", bytes);
    return bytes <= limit;
  };
  const bool is_given = config.num_stages > 0;
  if (!has_op(*function.body, OpKind::WarpDot)) {
    const int64_t most = is_given ? config.num_stages : kMostStages;
    const int64_t staging = allocator.staging_for_loops();
    if (!is_given && wants_second_block(function, target)) {
      for (int64_t stages = most; stages > 2; --stages) {
        const Depths depths{stages, 1, std::max<int64_t>(staging, 1), true,
                            allocator.stages_in_loops()};
        if (fits(depths, target.shared_bytes / 2 - kReservedBytes)) return;
      }
    }
    // A producer runs no more programs ahead than its resident rings have slots. Once the others
    // hide memory's latency, room is better spent on those, and on a buffer for each stored panel.
    const bool is_plain = !is_given && staging == 0 && !allocator.stages_in_loops();
    for (int64_t resident = kAmpleStages; is_plain && allocator.has_resident() && resident > 1;
         --resident) {
      for (int64_t stages = most; stages >= allocator.ample_stages(); --stages) {
        if (fits({stages, resident, allocator.most_panels()}, target.shared_bytes)) return;
      }
    }
    // Buffers that spare each trip a wait are worth more than a third stage.
    for (const bool alternates : {true, false}) {
      if (alternates ? !allocator.stages_in_loops() : staging == 0) continue;
      for (int64_t stages = most; stages > 1; --stages) {
        for (const int64_t resident : {2, 1}) {
          const Depths depths{stages, resident, std::max<int64_t>(staging, 1), true, alternates};
          if (fits(depths, target.shared_bytes)) return;
        }
      }
    }
    for (int64_t stages = most; stages > 0; --stages) {
      // A second stage is worth more than any TMA store.
      if (stages == 1 && most > 1 && fits({2, 1, 0}, target.shared_bytes))
        return allocator.store_directly();
      for (const Depths& depths :
           {Depths{stages, 2, 2}, {stages, 2, 1}, {stages, 1, 2}, {stages, 1, 1}}) {
        if (fits(depths, target.shared_bytes)) return;
      }
    }
  } else {
    // Warps that fetch for themselves gain more from a second block than from deeper rings.
    for (int64_t stages = kMostCopyStages; stages > 1 && !is_given; --stages) {
      if (fits({stages, 1, 1, false}, target.shared_bytes / 2 - kReservedBytes))
        return ask_for_blocks(function, target);
    }
    for (int64_t stages = is_given ? config.num_stages : kMostCopyStages; stages > 0; --stages) {
      for (const bool crowded : {false, true}) {
        if (fits({stages, 1, 1, crowded}, target.shared_bytes))
          return ask_for_blocks(function, target);
      }
    }
  }
}

void check_shared_bytes(const Function& function, const Target& target) {
  const int64_t bytes = function.attributes.integer("shared_bytes");
  if (bytes <= target.shared_bytes) return;
  throw UserError("InvalidConfig", cat("this config needs ", bytes,
                                       " bytes of shared memory even with one stage, but ",
                                       target.name, " has ", target.shared_bytes,
                                       " bytes. Lower the block_sizes behind the largest tiles: ",
                                       Allocator(function, target).describe_largest()));
}

}  // namespace tile
