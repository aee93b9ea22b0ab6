// A launch numbers its blocks along one dimension. This works out which programs each block runs:
//
//   grid M, N { ^(i, j) body }    becomes    grid M * N { ^(block) i, j = locate(block); body }
//
// A persistent block loops over every `block_count`-th number instead. `locate` counts in the
// config's loop order, with these changes:
//
//   bands     Where programs share operands along both dimensions, they go    0 2 4 6
//             down `l2_grouping` rows before they go across. With 2:          1 3 5 7
//   chiplets  Block b runs on chiplet b % chiplets, so each of those gets a run of programs.
//   mirrors   Where trips grow with i, a persistent block runs i together with M - 1 - i.
//   groups    Where only the device knows how many programs of each group have work, a persistent
//             block counts its way through the groups, and takes its turn at those programs alone.
//   clusters  The blocks of a cluster are located as one, and their rank tells them apart.
#include <algorithm>
#include <ranges>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/ragged_grid.h"
#include "codegen/config/grid_order.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/ir/formula.h"
#include "codegen/passes/share_loops/parts.h"

namespace tile {
namespace {

// The most groups that one block counts through. With more, teams of blocks share them out.
constexpr int64_t kMostGroups = 288;

class GridMapper {
 public:
  GridMapper(Function& function, const Config& config, const Target& target)
      : function_(function),
        target_(target),
        grid_(grid_of(function)),
        top_(Builder::before(grid_)),
        order_(grid_order(config, std::ssize(grid_->operands))),
        cluster_(function.attributes.integer("cluster", 1)),
        cluster_dim_(function.attributes.integer("cluster_dim", -1)) {
    const auto has = [&](OpKind kind) { return has_op(*function.body, kind); };
    find_groups();
    const bool deals_loop = ragged_ && ragged_->control->is(OpKind::For);
    // Each block passes each of its exchanges once.
    persistent_ =
        config.persistent.value_or(deals_loop || (has(OpKind::Ring) && has(OpKind::Wgmma))) &&
        !has(OpKind::Exchange);
    if (!persistent_) ragged_.reset();
    for (Value* count : grid_->operands) counts_.push_back(top_.cast(count, DType::I32));
    if (cluster_ > 1) {
      Value*& count = counts_[cluster_dim_];
      count = top_.natural(OpKind::Div, top_.add(count, cluster_ - 1), top_.integer(cluster_));
    }
    std::erase_if(order_, [&](int64_t dim) {
      return ragged_ && dim == ragged_->dim
                 ? false
                 : constant_int(counts_[dim]) == 1 || (ragged_ && contains(ragged_->outer, dim));
    });
    if (ragged_ && deals_loop) order_.insert(order_.begin(), ragged_->dim);
    mirrors_ = persistent_ && is_uneven();
    if (!persistent_ && !order_.empty() && reuses_along(order_[0])) chiplets_ = target.chiplets;
    if (order_.size() >= 2 && !mirrors_) {
      // A chiplet runs fewer blocks at once than a whole device, and a square has fewer tall tiles.
      const bool is_tall = reused_bytes(order_[0]) > reused_bytes(order_[1]);
      const int64_t usual = chiplets_ > 1 || is_tall ? kDefaultGrouping / 2 : kDefaultGrouping;
      const bool both_reuse = reuses_along(order_[0]) && reuses_along(order_[1]);
      grouping_ = config.l2_grouping > 0 ? config.l2_grouping : both_reuse ? usual : 1;
      if (order_[1] == cluster_dim_) grouping_ = ceil_div(grouping_, cluster_);
    }
  }

  void run() {
    // However few the groups, they may have work for all blocks that an SM can hold.
    constexpr int64_t kMostResident = 32;
    Value* total = ragged_ ? top_.integer(kMostResident * target_.num_sms * cluster_, DType::I64)
                           : count_blocks(top_, DType::I64);
    Block& body = top_.create(OpKind::Grid, {unless_wrapped(total)})->add_block();
    Value* block = body.add_argument(Type::scalar(DType::I32), "block");
    Builder builder(body, grid_->location);
    rank_ = builder.natural(OpKind::Rem, block, builder.integer(cluster_));
    const Values indices(counts_.size() + 1, builder.integer(0));
    if (!persistent_) {
      build_programs(builder, undeal(builder, block, total), indices);
    } else if (Value* blocks = builder.value(OpKind::BlockCount, {}, block->type); ragged_) {
      walk_groups({&builder, block}, {&builder, blocks}, indices);
    } else {
      take_turns(builder, block, builder.cast(total, DType::I32), blocks, indices);
    }
    function_.attributes.set("persistent", int64_t{persistent_});
    grid_->erase();
  }

 private:
  Value* index(int64_t dim) const {
    return dim < std::ssize(grid_->operands) ? grid_->body().argument(dim)
                                             : ForOp{ragged_->control}.index();
  }

  void find_groups() {
    for (Op* op : grid_->body().snapshot()) {
      if (!ragged_ && (op->is(OpKind::If) || op->attributes.flag("dealt")))
        ragged_ = ragged_grid(function_, op);
    }
    if (ragged_ && (ragged_->dim == cluster_dim_ || contains(ragged_->outer, cluster_dim_)))
      ragged_.reset();
  }

  // Of the whole grid, or of one group. Afterwards `counts_` counts pairs where there are mirrors.
  Value* count_blocks(Builder& builder, DType dtype) {
    if (mirrors_) {
      Value*& count = counts_[order_[0]];
      mirrored_count_ = count;
      count = builder.natural(OpKind::Div, builder.add(count, 1), builder.integer(2));
    }
    Value* total = builder.integer(cluster_, dtype);
    for (const int64_t dim : order_) total = builder.mul(total, builder.cast(counts_[dim], dtype));
    return total;
  }

  // Gives the first number past `total` that would be this block's.
  Value* take_turns(Builder& builder, Value* first, Value* total, Value* blocks,
                    const Values& indices) const {
    const auto turn = [&](Builder& inside, Value* program, const Values&) {
      program->name = "program";
      build_programs(inside, program, indices);
      return Values{inside.add(program, blocks)};
    };
    return builder.loop(first, total, blocks, {first}, turn)->result();
  }

  // The turns go on from one group to the next, so no block gets more than one above its share.
  void walk_groups(Expr block, Expr blocks, Values indices) {
    Builder& builder = *block.builder;
    Expr groups = block.like(1);
    for (const int64_t dim : ragged_->outer) groups = groups * Expr(&builder, counts_[dim]);
    const Expr clusters = blocks / cluster_;
    const Expr wanted = max((groups + (kMostGroups - 1)) / kMostGroups, 1);
    const Expr teams = wanted.known() == 1 ? wanted : min(wanted, clusters);
    const Expr team = block / cluster_ % teams;
    const Expr member = block / cluster_ / teams * cluster_ + Expr(&builder, rank_);
    const Expr members = (clusters + (teams - 1 - team)) / teams * cluster_;
    const auto visit = [&](Builder& inside, Value* group, const Values& first) {
      group->name = "group";
      for (const int64_t dim : ragged_->outer | std::views::reverse) {
        indices[dim] = dim == ragged_->outer[0] ? group : next_digit(inside, group, counts_[dim]);
        of_group_.set(index(dim), inside.cast(indices[dim], index(dim)->dtype()));
      }
      counts_.resize(std::max(std::ssize(counts_), ragged_->dim + 1));
      counts_[ragged_->dim] = ragged_->count(inside, of_group_);
      Value* total = count_blocks(inside, DType::I32);
      Value* next =
          take_turns(inside, inside.apply(OpKind::Max, first[0], 0), total, members.value, indices);
      return Values{inside.sub(next, total)};
    };
    builder.loop(team.value, groups.value, teams.value, {member.value}, visit);
  }

  // Programs are counted in 32 bits. With more than that, the launch gets their true number, and so
  // refuses them. Only the host computes this.
  Value* unless_wrapped(Value* blocks) {
    const auto is_wide = [](const Value* count) { return count->dtype() != DType::I32; };
    if (std::ranges::none_of(grid_->operands, is_wide)) return blocks;
    Value* programs = top_.integer(1, DType::I64);
    for (Value* count : grid_->operands)
      programs = top_.mul(programs, top_.cast(count, DType::I64));
    return top_.select(top_.apply(OpKind::Le, programs, INT32_MAX), blocks, programs);
  }

  // Where a loop's length changes along the fastest dimension, as under a causal mask, a block
  // takes a program together with its mirror image, so that every pair costs the same.
  bool is_uneven() const {
    return !order_.empty() && has_op(grid_->body(), [&](Op* op) {
      const Value* along = index(order_[0]);
      return op->is(OpKind::For) &&
             depends_on(ForOp{op}.begin(), along) != depends_on(ForOp{op}.end(), along);
    });
  }

  // Whether the value is the index of a loop whose whole range moves along `dim`.
  bool walks_own_range(const Value* value, int64_t dim) const {
    if (value->op || !value->owner->parent->is(OpKind::For) || value->index() != 0) return false;
    const ForOp loop{value->owner->parent};
    return depends_on(loop.begin(), index(dim)) && depends_on(loop.end(), index(dim));
  }

  // Of the dots' operands that programs have in common if they differ only along `dim`.
  int64_t reused_bytes(int64_t dim) const {
    int64_t bytes = 0;
    walk(grid_->body(), [&](const Op* op) {
      if (!op->is(OpKind::Fill, OpKind::Stage)) return;
      const auto varies = [&](const Value* operand) {
        return std::ranges::any_of(inputs_of(operand), [&](const Value* input) {
          return input == index(dim) || walks_own_range(input, dim);
        });
      };
      if (std::ranges::any_of(op->operands, varies)) return;
      bytes += op->operand(op->is(OpKind::Fill) ? 1 : 0)->type.bytes();
    });
    return bytes;
  }

  bool reuses_along(int64_t dim) const { return reused_bytes(dim) > 0; }

  // Blocks are dealt to the chiplets in turn. Each gets a run of programs, which share its L2.
  Value* undeal(Builder& builder, Value* block, Value* total) const {
    if (chiplets_ == 1) return block;
    Value* chiplets = builder.integer(chiplets_);
    Value* each = builder.cast(total, DType::I32);
    Value* spare = next_digit(builder, each, chiplets);
    Value* chiplet = next_digit(builder, block, chiplets);
    return builder.add(builder.add(builder.mul(chiplet, each), builder.min(chiplet, spare)), block);
  }

  // Splits off the fastest digit of `number`.
  static Value* next_digit(Builder& builder, Value*& number, Value* base) {
    Value* digit = builder.natural(OpKind::Rem, number, base);
    number = builder.natural(OpKind::Div, number, base);
    return digit;
  }

  void locate(Builder& builder, Value* program, Values& indices) const {
    program = builder.natural(OpKind::Div, program, builder.integer(cluster_));
    size_t done = 0;
    if (grouping_ > 1) {
      // Walk bands of rows column by column, so that the blocks that run together form a square.
      Value* columns = counts_[order_[0]];
      Value* rows = counts_[order_[1]];
      Value* band =
          order_.size() == 2 ? program : next_digit(builder, program, builder.mul(rows, columns));
      // A band no higher than the grid keeps these products from overflowing.
      Value* full = builder.min(rows, builder.integer(grouping_));
      Value* within = next_digit(builder, band, builder.mul(columns, full));
      Value* first = builder.mul(band, full);
      Value* height = builder.min(builder.sub(rows, first), full);
      indices[order_[1]] = builder.add(first, next_digit(builder, within, height));
      indices[order_[0]] = within;
      done = 2;
    }
    for (; done < order_.size(); ++done) {
      const int64_t dim = order_[done];
      indices[dim] =
          done + 1 == order_.size() ? program : next_digit(builder, program, counts_[dim]);
    }
  }

  void build_programs(Builder& builder, Value* program, Values indices) const {
    locate(builder, program, indices);
    if (!mirrors_) return build_program(builder, indices);
    Value* near = indices[order_[0]];
    Value* far = builder.sub(builder.add(mirrored_count_, -1), near);
    Value* sides = builder.select(builder.less(near, far), builder.integer(2), builder.integer(1));
    builder.loop(builder.integer(0), sides, builder.integer(1), {},
                 [&](Builder& inside, Value* side, const Values&) {
                   side->name = "side";
                   indices[order_[0]] = inside.select(inside.apply(OpKind::Eq, side, 0), far, near);
                   build_program(inside, indices);
                   return Values{};
                 });
  }

  void build_program(Builder& builder, Values indices) const {
    if (cluster_ > 1) {
      Value* last = builder.add(builder.cast(grid_->operand(cluster_dim_), DType::I32), -1);
      Value*& place = indices[cluster_dim_];
      place = builder.min(builder.add(builder.mul(place, cluster_), rank_), last);
    }
    ValueMap map = of_group_;
    for (int64_t dim = 0; dim < std::ssize(grid_->operands); ++dim) {
      Value* place = builder.cast(indices[dim], index(dim)->dtype());
      // This changes nothing, but shows that what was worked out from data lies inside the grid.
      if (ragged_) {
        place = builder.value(OpKind::Rem, {place, grid_->operand(dim)}, place->type,
                              {{"natural", 1}, {"of_grid", 1}});
      }
      map.set(index(dim), place);
    }
    for (const Op* op : grid_->body().snapshot()) {
      if (!ragged_ || !contains(ragged_->counting, op)) clone(builder, op, map);
    }
    if (ragged_ && ragged_->control->is(OpKind::For)) {
      keep_trip({map(index(ragged_->dim))->owner->parent}, indices[ragged_->dim]);
    }
  }

  Function& function_;
  const Target& target_;
  Op* grid_;
  Builder top_;
  Values counts_;
  Ints order_;
  int64_t cluster_;
  int64_t cluster_dim_;
  Value* rank_ = nullptr;  // Of the block in its cluster.
  bool persistent_ = false;
  int64_t grouping_ = 1;
  int64_t chiplets_ = 1;
  std::optional<RaggedGrid> ragged_;
  ValueMap of_group_;  // What was computed to count its programs.
  bool mirrors_ = false;
  Value* mirrored_count_ = nullptr;
};

}  // namespace

void map_grid(Function& function, const Config& config, const Target& target) {
  GridMapper(function, config, target).run();
}

}  // namespace tile
