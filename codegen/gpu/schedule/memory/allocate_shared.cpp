// Lays out shared memory. It tries depths from the most wanted down, and keeps the first that fit:
//
//   | streaming rings | resident rings | buffers of TMA stores | scratch | mbarriers |
//
// Only scratch is reused, by ops whose lives do not overlap. A product in tiles of 128 x 256 x 64
// takes 48 KiB for each stage of bf16, so an H100's 227 KiB hold four.
#include <algorithm>
#include <numeric>
#include <span>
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
  int64_t streaming;     // Stages of the rings that inner loops fill.
  int64_t resident = 1;  // Stages of those filled once for each program.
  int64_t staging = 1;   // Buffers of each warp of a TMA store.
  // Whether staged operands of one trip take turns in one buffer, at the price of more barriers.
  bool crowded = true;
  bool alternates = false;  // Whether an operand that a loop stages has two buffers.
  size_t thin = 0;          // How many streaming rings have one stage all the same.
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
    // A slot that is only read into registers is free again at once, and so needs a second least.
    const auto is_read_back = [](const Op* ring) { return ring->attributes.flag("read_back"); };
    thinnable_ = filtered(rings_, [](const Op* ring) {
      return ring->attributes.flag("streams") && ring->result()->type.rank() > 1;
    });
    std::ranges::reverse(thinnable_);
    read_back_ = thinnable_.size() - std::ranges::stable_partition(thinnable_, is_read_back).size();
    int clock = 0;
    number(*function.body, clock);
  }

  // Sets every offset, and returns the bytes used.
  int64_t lay_out(const Depths& depths) {
    end_ = 0;
    int64_t streaming_end = 0;
    for (Op* ring : rings_) {
      int64_t stages = ring->attributes.flag("streams") ? depths.streaming : depths.resident;
      if (contains(std::span(thinnable_).first(depths.thin), ring)) stages = 1;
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

  size_t thinnable_rings() const { return thinnable_.size(); }
  size_t rings_read_back() const { return read_back_; }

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
    return has_barriers_ && std::ranges::any_of(scratch_, [&](const Scratch& scratch) {
             return can_alternate(scratch);
           });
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
  void alternate(Scratch& scratch, bool is_wanted) const {
    Op* op = scratch.op;
    if (!can_alternate(scratch)) return;
    op->attributes.set("alternates", int64_t{is_wanted});
    scratch.bytes = SharedTile::of(op).bytes() * (is_wanted ? 2 : 1);
  }

  // The barrier of an operand that the trip stages at another time serves as well.
  bool can_alternate(const Scratch& scratch) const {
    const Op* op = scratch.op;
    const auto is_apart = [&](const Scratch& other) {
      return other.op->is(OpKind::Stage) && other.op->parent == op->parent &&
             (ends_before(other, scratch) || ends_before(scratch, other));
    };
    return op->is(OpKind::Stage) && op->attributes.flag("swizzled") &&
           is_innermost_loop(op->parent->parent) && op->attributes.flag("streams") &&
           std::ranges::none_of(scratch_, is_apart);
  }

  bool ends_before(const Scratch& a, const Scratch& b) const {
    return ends_.at(a.last) < starts_.at(b.op);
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
                             !ends_before(*placed, *next);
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
  std::vector<Op*> thinnable_;  // In the order in which they give up stages,
  size_t read_back_ = 0;        // and so many of the first feed no dot.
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

bool follows_dot(const Op* op) {
  return is_dot(op) && (comes_from_dot(op->operand(0)) || comes_from_dot(op->operand(1)));
}

// Takes the first depths that fit, or else leaves the last that were tried.
class DepthChooser {
 public:
  DepthChooser(Function& function, const Config& config, const Target& target)
      : function_(function),
        target_(target),
        allocator_(function, target),
        given_(config.num_stages),
        staging_(std::max<int64_t>(allocator_.staging_for_loops(), 1)) {}

  // Warps that fetch for themselves gain more from a second block than from deeper rings.
  void for_warps() {
    for (int64_t stages = kMostCopyStages; stages > 1 && given_ <= 0; --stages) {
      if (fits({stages, 1, 1, false}, half())) return;
    }
    for (int64_t stages = given_ > 0 ? given_ : kMostCopyStages; stages > 0; --stages) {
      if (fits({stages, 1, 1, false}, whole()) || fits({stages, 1, 1}, whole())) return;
    }
  }

  void for_warpgroups() {
    if (fits_second_block() || fits_residents() || fits_buffers()) return;
    for (int64_t stages = most(); stages > 1; --stages) {
      if (fits_with({stages})) return;
    }
    for (size_t thin = 0; most() > 1 && thin <= allocator_.thinnable_rings(); ++thin) {
      if (thin > 0 && fits_with({.streaming = 2, .thin = thin})) return;
      // A second stage for every ring is worth more than any TMA store.
      if (thin == allocator_.rings_read_back() && roomily({2, 1, 0, true, false, thin}, whole()))
        return allocator_.store_directly();
    }
    fits_with({1});
  }

 private:
  int64_t most() const { return given_ > 0 ? given_ : kMostStages; }
  int64_t whole() const { return target_.shared_bytes; }
  int64_t half() const { return target_.shared_bytes / 2 - kReservedBytes; }

  bool fits(const Depths& depths, int64_t limit) {
    const int64_t bytes = allocator_.lay_out(depths);
    function_.attributes.set("shared_bytes", bytes);
    return bytes <= limit;
  }

  // Operands take turns in a buffer only if they must.
  bool roomily(Depths depths, int64_t limit) {
    if (!fits(depths, limit)) return false;
    depths.crowded = !function_.attributes.has("producer_threads");
    if (!fits(depths, limit)) depths.crowded = true;
    return fits(depths, limit);
  }

  bool fits_with(Depths depths) {
    for (const int64_t resident : {2, 1}) {
      for (const int64_t staging : {2, 1}) {
        depths.resident = resident;
        depths.staging = staging;
        if (roomily(depths, whole())) return true;
      }
    }
    return false;
  }

  // A lone warpgroup waits for each of its dots, so a second block gains more than deeper rings.
  // Where one dot feeds another, it gains more than a third stage or any buffer.
  bool fits_second_block() {
    const Attributes& facts = function_.attributes;
    if (!facts.has("producer_threads") || facts.integer("threads") != kWarpgroupThreads)
      return false;
    const auto programs = constant_int(grid_of(function_)->operand(0));
    const bool is_chain = has_op(*function_.body, follows_dot);
    if (is_chain ? programs && programs <= target_.num_sms
                 : given_ > 0 || programs < 2 * target_.num_sms)
      return false;
    for (int64_t stages = most(); stages > 2 && stages >= given_; --stages) {
      if (roomily({stages, 1, staging_, true, allocator_.stages_in_loops()}, half())) return true;
    }
    for (size_t thin = 0; is_chain && given_ <= 2 && thin <= allocator_.rings_read_back(); ++thin) {
      const int64_t stages = std::min<int64_t>(most(), 2);
      if (roomily({stages, 1, staging_, true, allocator_.stages_in_loops(), thin}, half()) ||
          roomily({stages, 1, 1, true, false, thin}, half()))
        return true;
    }
    return false;
  }

  // A producer runs no more programs ahead than its resident rings have slots. Once the others hide
  // memory's latency, room is better spent on those, and on a buffer for each stored panel.
  bool fits_residents() {
    if (given_ > 0 || allocator_.staging_for_loops() > 0 || allocator_.stages_in_loops() ||
        !allocator_.has_resident())
      return false;
    for (int64_t resident = kAmpleStages; resident > 1; --resident) {
      for (int64_t stages = most(); stages >= allocator_.ample_stages(); --stages) {
        if (roomily({stages, resident, allocator_.most_panels()}, whole())) return true;
      }
    }
    return false;
  }

  // Buffers that spare each trip a wait are worth more than a third stage.
  bool fits_buffers() {
    for (const bool alternates : {true, false}) {
      if (alternates ? !allocator_.stages_in_loops() : allocator_.staging_for_loops() == 0)
        continue;
      for (int64_t stages = most(); stages > 1; --stages) {
        for (const int64_t resident : {2, 1}) {
          if (roomily({stages, resident, staging_, true, alternates}, whole())) return true;
        }
      }
    }
    return false;
  }

  Function& function_;
  const Target& target_;
  Allocator allocator_;
  int64_t given_;
  int64_t staging_;
};

}  // namespace

void allocate_shared(Function& function, const Config& config, const Target& target) {
  DepthChooser chooser(function, config, target);
  if (!has_op(*function.body, OpKind::WarpDot)) return chooser.for_warpgroups();
  chooser.for_warps();
  ask_for_blocks(function, target);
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
