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
//   clusters  The blocks of a cluster are located as one, and their rank tells them apart.
#include <algorithm>

#include "codegen/analysis/dependence.h"
#include "codegen/gpu/passes.h"
#include "codegen/gpu/schedule/resources.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

class GridMapper {
 public:
  GridMapper(Function& function, const Config& config, const Target& target)
      : function_(function),
        grid_(grid_of(function)),
        top_(Builder::before(grid_)),
        order_(config.loop_order),
        cluster_(function.attributes.integer("cluster", 1)),
        cluster_dim_(function.attributes.integer("cluster_dim", -1)) {
    const auto has = [&](OpKind kind) { return has_op(*function.body, kind); };
    // Each block passes each of its exchanges once.
    persistent_ = config.persistent.value_or(has(OpKind::Ring) && has(OpKind::Wgmma)) &&
                  !has(OpKind::Exchange);
    for (Value* count : grid_->operands) counts_.push_back(top_.cast(count, DType::I32));
    if (cluster_ > 1) {
      Value*& count = counts_[cluster_dim_];
      count = top_.natural(OpKind::Div, top_.add(count, cluster_ - 1), top_.integer(cluster_));
    }
    // The dimension that split loops have added is not the config's to order.
    const bool has_extra = !counts_.empty() && constant_int(counts_.back()) == 1;
    if (order_.size() != counts_.size() && !(has_extra && order_.size() + 1 == counts_.size())) {
      order_ = descending(std::ssize(counts_));
    }
    std::erase_if(order_, [&](int64_t dim) { return constant_int(counts_[dim]) == 1; });
    if (persistent_) pair_uneven_programs();
    if (!persistent_ && !order_.empty() && reuses_along(order_[0])) chiplets_ = target.chiplets;
    if (order_.size() >= 2 && !mirrored_count_) {
      // A chiplet runs fewer blocks at once than a whole device, and a square has fewer tall tiles.
      const bool is_tall = reused_bytes(order_[0]) > reused_bytes(order_[1]);
      const int64_t usual = chiplets_ > 1 || is_tall ? kDefaultGrouping / 2 : kDefaultGrouping;
      const bool both_reuse = reuses_along(order_[0]) && reuses_along(order_[1]);
      grouping_ = config.l2_grouping > 0 ? config.l2_grouping : both_reuse ? usual : 1;
      if (order_[1] == cluster_dim_) grouping_ = ceil_div(grouping_, cluster_);
    }
  }

  void run() {
    Value* total = top_.integer(cluster_, DType::I64);
    for (const int64_t dim : order_) total = top_.mul(total, top_.cast(counts_[dim], DType::I64));
    Block& body = top_.create(OpKind::Grid, {unless_wrapped(total)})->add_block();
    Value* block = body.add_argument(Type::scalar(DType::I32), "block");
    Builder builder(body, grid_->location);
    rank_ = builder.natural(OpKind::Rem, block, builder.integer(cluster_));
    if (persistent_) {
      Value* blocks = builder.value(OpKind::BlockCount, {}, block->type);
      builder.loop(block, builder.cast(total, DType::I32), blocks, {},
                   [&](Builder& inside, Value* program, const Values&) {
                     program->name = "program";
                     build_programs(inside, locate(inside, program));
                     return Values{};
                   });
    } else {
      build_programs(builder, locate(builder, undeal(builder, block, total)));
    }
    function_.attributes.set("persistent", int64_t{persistent_});
    grid_->erase();
  }

 private:
  Value* index(int64_t dim) const { return grid_->body().argument(dim); }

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
  void pair_uneven_programs() {
    if (order_.empty()) return;
    const auto is_uneven = [&](Op* op) {
      const Value* along = index(order_[0]);
      return depends_on(ForOp{op}.begin(), along) != depends_on(ForOp{op}.end(), along);
    };
    if (std::ranges::none_of(find_all(grid_->body(), OpKind::For), is_uneven)) return;
    Value*& count = counts_[order_[0]];
    mirrored_count_ = count;
    count = top_.natural(OpKind::Div, top_.add(count, 1), top_.integer(2));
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

  Values locate(Builder& builder, Value* program) const {
    Values indices(counts_.size(), builder.integer(0));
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
    return indices;
  }

  void build_programs(Builder& builder, Values indices) const {
    if (!mirrored_count_) return build_program(builder, indices);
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
    ValueMap map;
    for (int64_t dim = 0; dim < std::ssize(indices); ++dim) {
      map.set(index(dim), builder.cast(indices[dim], index(dim)->dtype()));
    }
    clone_ops(builder, grid_->body(), map);
  }

  Function& function_;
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
  Value* mirrored_count_ = nullptr;
};

}  // namespace

void map_grid(Function& function, const Config& config, const Target& target) {
  GridMapper(function, config, target).run();
}

}  // namespace tile
