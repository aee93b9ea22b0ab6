// Dots on the tensor cores, and on the CUDA cores for what those cannot take.
#include <bit>

#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/lower/lowering.h"

namespace tile {
namespace {

// The wgmma descriptors of one operand. See "Matrix Descriptor Format" in the PTX manual.
class Descriptors {
 public:
  Descriptors(Lowering& lowering, const Value* operand, int k_dim, const Expr& first_row) {
    const SharedView view(operand);
    tile_ = view.tile;
    transposed_ = view.dims[k_dim] != tile_.inner;
    const int64_t panel = tile_.panel_bytes();
    const int64_t leading = transposed_ ? panel * tile_.rows() : 16;
    const auto mode = static_cast<uint64_t>(8 - std::countr_zero(static_cast<uint64_t>(panel)));
    const auto fields =
        static_cast<int64_t>(mode << 62) | (8 * panel / 16) << 32 | (leading / 16) << 16;
    Emitter& emit = lowering.emit;
    const Expr start =
        lowering.tiles(operand) + first_row * (transposed_ ? tile_.rows() : tile_.panel_columns());
    first_ = emit.call("matrix_descriptor", {start, emit.constant({fields}, DType::U64)},
                       Type::scalar(DType::U64), true)
                 .named(operand->name + "_descriptor");
  }

  bool transposed() const { return transposed_; }

  // Of one step along K, `rows` further along M or N.
  Expr at(const Expr& step, int64_t rows) const {
    const int64_t panel = tile_.panel_bytes();
    if (transposed_) {
      const int64_t step_rows = kWgmmaDepthBytes / tile_.element_bytes();
      return first_ +
             (step * (step_rows * panel / 16) + rows * tile_.element_bytes() * tile_.rows() / 16);
    }
    const int64_t steps_in_panel = panel / kWgmmaDepthBytes;
    return first_ + (step / steps_in_panel * (panel * tile_.rows() / 16) +
                     step % steps_in_panel * (kWgmmaDepthBytes / 16) + rows * panel / 16);
  }

 private:
  SharedTile tile_;
  bool transposed_;
  Expr first_;
};

// Each warpgroup waits for its turn at a barrier of its own, at which the one before it arrives.
constexpr int64_t kFirstPingPongBarrier = 3;

void ping_pong_arrive(Lowering& lowering) {
  const Expr next = (lowering.warp / 4 + 1) % (lowering.threads() / kWarpgroupThreads);
  lowering.emit.call("arrive_threads", {next + kFirstPingPongBarrier, 2 * kWarpgroupThreads});
}

void pin(Emitter& emit, const Expr& array, int64_t count) { emit.call({"pin", {count}}, {array}); }

}  // namespace

void lower_dot(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Type& type = op->result()->type;
  const int last = type.rank() - 1;
  const Expr acc = tiles.owned_registers(op->operand(2), op);
  const auto step = [&](const Expr& k) {
    emit.unrolled(registers_of(type), [&](const Expr& i) {
      const auto factor = [&](const Value* operand, int k_dim) {
        Exprs coordinates = tiles.coordinates(type, i);
        coordinates[k_dim] = k;
        const Expr element = tiles(operand)[SharedView(operand).index(coordinates)];
        return (is_narrow_float(element.dtype()) ? element.to(DType::F32) : element).to(type.dtype);
      };
      const Expr a = factor(op->operand(0), last);
      const Expr b = factor(op->operand(1), last - 1);
      acc.set(i, is_float(type.dtype) ? emit.apply(OpKind::Fma, {a, b, acc[i]}) : a * b + acc[i]);
    });
  };
  emit.loop(0, op->operand(0)->type.size(last), 1, 4, "k", step);
  tiles.bind(op->result(), acc);
}

void lower_wgmma(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Value* a = op->operand(0);
  const Type& type = op->result()->type;
  const WarpgroupSplit split(type.size(0), lowering.threads() / kWarpgroupThreads);
  const int64_t columns = type.size(1) / split.along_columns;
  const int64_t steps = a->type.size(1) * bytes_of(a->dtype()) / kWgmmaDepthBytes;
  const int64_t band = split.along_rows * kWgmmaRows;
  const Exprs first = first_of_warps(lowering, type, 4);

  const bool from_zero = constant_number(op->operand(2)) == 0.0;
  const Expr acc =
      from_zero ? tiles.new_array(op->result()) : tiles.owned_registers(op->operand(2), op);
  std::optional<Descriptors> shared_a;
  Expr registers_a;
  if (a->type.is_tile()) {
    registers_a = tiles.registers(a);
    pin(emit, registers_a, registers_of(a->type));
  } else {
    shared_a.emplace(lowering, a, 1, first[0]);
  }
  lowering.running.emplace_back(registers_a, a->type.is_tile() ? registers_of(a->type) : 0);
  const Descriptors b(lowering, op->operand(1), 0, first[1]);

  if (op->attributes.flag("ping_pong_waits")) {
    emit.call("sync_threads", {lowering.warp / 4 + kFirstPingPongBarrier, 2 * kWarpgroupThreads});
  }
  if (!from_zero) pin(emit, acc, registers_of(type));
  emit.call("wgmma_fence");
  const auto issue = [&](const Expr& step) {
    for (int64_t i = 0; i * band < type.size(0); ++i) {
      const Expr left = shared_a ? shared_a->at(step, i * band)
                                 : registers_a + (step + i * steps) * (16 / bytes_of(a->dtype()));
      for (int64_t column = 0; column < columns; column += kMostWgmmaColumns) {
        const int64_t width = std::min(columns - column, kMostWgmmaColumns);
        emit.call(
            {"wgmma", {width, shared_a && shared_a->transposed(), b.transposed()}, a->dtype()},
            {acc + (i * columns + column) / 2, left, b.at(step, column),
             from_zero ? Expr(0) < step : 1});
      }
    }
  };
  emit.unrolled(steps, issue, 1, "step");
  emit.call("wgmma_commit");
  if (op->attributes.flag("ping_pong_arrives")) ping_pong_arrive(lowering);
  tiles.bind(op->result(), acc);
}

void lower_mostly_idle(Lowering& lowering, const Op* op) {
  Emitter& emit = lowering.emit;
  Tiles& tiles = lowering.tiles;
  const Value* second = op->operand(1);
  const Value* distinct = second->defined_by(OpKind::Arrange) ? second->op->operand(0) : second;
  Expr changes = emit.truth(false);
  for (int64_t i = 0; i < registers_of(distinct->type); ++i)
    changes = changes | differs(tiles.element(distinct, i), op->is(OpKind::Mul) ? 1.0 : 0.0);
  const Expr array = tiles.owned_registers(op->operand(0), op);
  emit.when(changes, [&] {
    emit.unrolled(registers_of(op->result()->type), [&](const Expr& i) {
      array.set(i, array[i].apply(op->kind, tiles.element(second, i)));
    });
    // Or the compiler would compute under a predicate, which takes the time all the same.
    pin(emit, array, registers_of(op->result()->type));
  });
  tiles.bind(op->result(), array);
}

Exprs first_of_warps(const Lowering& lowering, const Type& type, int64_t warps) {
  const WarpgroupSplit split(type.size(0), lowering.threads() / kWarpgroupThreads);
  const Expr& warp = lowering.warp;
  if (split.along_columns == 1) return {warp / warps * (16 * warps), 0};
  const int64_t in_column = 4 * split.along_rows;
  return {warp % in_column / warps * (16 * warps),
          warp / in_column * (type.size(1) / split.along_columns)};
}

void start_ping_pong(Lowering& lowering) {
  const auto waits = [](const Op* op) { return op->attributes.flag("ping_pong_waits"); };
  if (!has_op(*lowering.function.body, waits)) return;
  lowering.emit.when(equal(lowering.warp / 4, lowering.threads() / kWarpgroupThreads - 1),
                     [&] { ping_pong_arrive(lowering); });
}

// Unpinned, the start values may be set on the path around the loop, just before the wait, and
// ptxas then serialises every dot.
void lower_defer(Lowering& lowering, const Op* op) {
  const Expr acc = lowering.tiles.owned_registers(op->operand(0), op);
  pin(lowering.emit, acc, registers_of(op->result()->type));
  lowering.tiles.bind(op->result(), acc);
}

void lower_await(Lowering& lowering, const Op* op) {
  const int64_t leave = op->attributes.integer("leave");
  lowering.emit.call({"wgmma_wait", {leave}});
  for (size_t i = 0; i < op->results.size(); ++i) {
    const Expr acc = lowering.tiles(op->operand(i));
    pin(lowering.emit, acc, registers_of(op->result(i)->type));
    lowering.tiles.bind(op->result(i), acc);
  }
  auto& running = lowering.running;
  for (; std::ssize(running) > leave; running.erase(running.begin())) {
    if (const auto& [array, count] = running.front(); count > 0) pin(lowering.emit, array, count);
  }
}

}  // namespace tile
