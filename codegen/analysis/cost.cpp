#include "codegen/analysis/cost.h"

#include <algorithm>
#include <array>
#include <limits>
#include <unordered_map>

#include "codegen/analysis/footprint.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A count that takes more steps starts again, and visits only some iterations of each long loop.
constexpr int64_t kMostSteps = 8'000'000;
constexpr int64_t kEveryIteration = std::numeric_limits<int64_t>::max();
constexpr std::array<int64_t, 4> kVisitsPerLoop = {kEveryIteration, 33, 9, 3};

struct OutOfSteps {};

// What is known of a value in the iteration at hand.
struct State {
  std::optional<Scalar> number;  // Of a scalar.
  Ints live;                     // How many lanes of each dimension matter.

  std::optional<int64_t> integer() const {
    return number ? std::optional(number->as_int()) : std::nullopt;
  }
  double lanes() const {
    double product = 1;
    for (const int64_t count : live) product *= static_cast<double>(count);
    return product;
  }
  void limit(size_t dim, std::optional<int64_t> count) {
    if (count) live[dim] = std::clamp<int64_t>(*count, 0, live[dim]);
  }
};

double flops_per_lane(const Op* op) {
  const OpKind kind = op->kind;
  const bool only_moves = kind == OpKind::Cast || kind == OpKind::Bitcast || kind == OpKind::Select;
  if (only_moves || !is_float(op->result()->dtype())) return 0;
  return kind == OpKind::Fma ? 2 : 1;
}

std::string dot_kind(const Op* dot) {
  const DType dtype = dot->operand(0)->dtype();
  const bool is_rounded = dtype == DType::F32 && dot->attributes.has("precision") &&
                          dot->attributes.text("precision") != "ieee";
  return is_rounded ? dot->attributes.text("precision") : std::string(name_of(dtype));
}

// The dimension whose lanes the tile numbers from 0, or -1.
int64_t numbered_dim(const Value* tile) {
  if (tile->defined_by(OpKind::Iota)) return 0;
  const Op* arrange = tile->defined_by(OpKind::Arrange);
  const int64_t source = arrange ? numbered_dim(arrange->operand(0)) : -1;
  if (source < 0) return -1;
  const Ints& dims = arrange->attributes.ints("dims");
  const auto found = std::ranges::find(dims, source);
  return found == dims.end() ? -1 : found - dims.begin();
}

class Counter {
 public:
  Counter(const Function& function, std::span<const CostArgument> arguments, int64_t visits)
      : function_(function), visits_(visits) {
    const std::vector<Op*> params = function.params();
    TILE_CHECK(params.size() == arguments.size(), "wrong number of arguments");
    for (size_t i = 0; i < params.size(); ++i) arguments_[params[i]] = &arguments[i];
  }

  Cost count() && {
    run(*function_.body, 1);
    for (const auto& [key, traffic] : traffic_) {
      cost_.bytes_read += traffic.bytes * traffic.reads.distinct();
      cost_.bytes_written += traffic.bytes * traffic.writes.distinct();
      cost_.bytes_accessed += traffic.bytes * (traffic.reads.touched() + traffic.writes.touched());
    }
    return std::move(cost_);
  }

 private:
  struct Traffic {
    double bytes;  // Of an element.
    Footprint reads;
    Footprint writes;
  };

  State& state(const Value* value) { return states_[value]; }
  std::optional<int64_t> integer(const Value* value) { return state(value).integer(); }

  // The state of an unknown value with every lane live.
  State& fresh(const Value* value) {
    State& made = state(value);
    made.number.reset();
    made.live.clear();
    for (const Dim& dim : value->type.shape) made.live.push_back(dim.size);
    return made;
  }

  void assume(const Op* op, const char* text) {
    const bool is_known = std::ranges::any_of(cost_.assumptions, [&](const Cost::Assumption& each) {
      return each.location.line == op->location.line && each.text == text;
    });
    if (!is_known) cost_.assumptions.push_back({op->location, text});
  }

  // `weight` is how many runs of the block this one stands for.
  void run(const Block& block, double weight) {
    steps_ += std::ssize(block.ops);
    if (steps_ > kMostSteps && visits_ != kVisitsPerLoop.back()) throw OutOfSteps();
    for (const auto& op : block.ops) run(op.get(), weight);
  }

  void run(Op* op, double weight) {
    if (is_elementwise(op->kind)) return run_elementwise(op, weight);
    if (is_box_access(op)) return run_access(BoxAccess{op}, weight);
    if (is_indexed_access(op)) return run_access(IndexedAccess{op}, weight);
    for (const auto& result : op->results) fresh(result.get());
    switch (op->kind) {
      case OpKind::Param: state(op->result()).number = arguments_.at(op)->value; break;
      case OpKind::Tensor: add_tensor(TensorOp(op->result())); break;
      case OpKind::Constant:
        if (op->result()->type.is_scalar()) state(op->result()).number = value_of(op);
        break;
      case OpKind::Grid: run_grid(op, 0, weight); break;
      case OpKind::For: run_loop(ForOp{op}, weight); break;
      case OpKind::If: run_branches(op, weight); break;
      case OpKind::Arrange: run_arrange(op); break;
      case OpKind::Mask:
        state(op->result()).live = state(op->operand(0)).live;
        state(op->result()).limit(op->attributes.integer("dim"), integer(op->operand(1)));
        break;
      case OpKind::Reduce: run_reduce(op, weight); break;
      case OpKind::Dot: run_dot(op, weight); break;
      default: break;
    }
  }

  void limit_to(State& result, const Value* operand) {
    if (!operand->type.is_tile()) return;
    const Ints& live = state(operand).live;
    for (size_t dim = 0; dim < live.size(); ++dim) result.limit(dim, live[dim]);
  }

  void run_elementwise(const Op* op, double weight) {
    State& result = fresh(op->result());
    std::array<Scalar, 3> numbers;
    size_t known = 0;
    for (const Value* operand : op->operands) {
      limit_to(result, operand);
      if (const auto& number = state(operand).number) numbers.at(known++) = *number;
    }
    if (known < op->operands.size() || !result.live.empty() || op->is(OpKind::Bitcast)) {
      cost_.vector_flops += weight * flops_per_lane(op) * result.lanes();
      return;
    }
    result.number = evaluate(op->kind, op->operands.back()->dtype(), op->result()->dtype(),
                             std::span(numbers).first(known));
  }

  void run_arrange(const Op* op) {
    const State& source = state(op->operand(0));
    State& result = state(op->result());
    const Ints& dims = op->attributes.ints("dims");
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] >= 0) result.limit(i, source.live[dims[i]]);
    }
  }

  void run_reduce(const Op* op, double weight) {
    const State& source = state(op->operand(0));
    Ints& live = state(op->result()).live;
    live = source.live;
    live.erase(live.begin() + op->attributes.integer("dim"));
    cost_.vector_flops += weight * flops_per_lane(op) * source.lanes();
  }

  void run_dot(const Op* op, double weight) {
    const Ints& a = state(op->operand(0)).live;
    const Ints& b = state(op->operand(1)).live;
    State& result = state(op->result());
    limit_to(result, op->operand(2));
    const size_t rows = a.size() - 2;
    const size_t columns = a.size() - 1;
    for (size_t dim = 0; dim < rows; ++dim) result.limit(dim, std::min(a[dim], b[dim]));
    result.limit(rows, a[rows]);
    result.limit(columns, b[columns]);
    const auto depth = static_cast<double>(std::min(a[columns], b[rows]));
    cost_.dot_flops[dot_kind(op)] += weight * 2 * depth * result.lanes();
  }

  // ---- Control ----

  // Calls `visit(index, weight)`. A long range is sampled by the trapezoid
  // rule, which is exact for costs that are linear in the index, and its ragged last step is apart.
  template <class Visit>
  void sample(const Op* op, int64_t count, const Visit& visit) {
    if (count <= visits_) {
      for (int64_t index = 0; index < count; ++index) visit(index, 1.0);
      return;
    }
    assume(op, "This long loop is counted from evenly spread iterations.");
    const int64_t last = visits_ - 2;
    const auto point = [&](int64_t i) {
      return std::clamp<int64_t>(i, 0, last) * (count - 2) / last;
    };
    for (int64_t i = 0; i <= last; ++i) {
      const int64_t ends = (i == 0 ? 1 : 0) + (i == last ? 1 : 0);
      visit(point(i), static_cast<double>(point(i + 1) - point(i - 1) + ends) / 2);
    }
    visit(count - 1, 1.0);
  }

  void run_grid(const Op* grid, size_t dim, double weight) {
    if (dim == grid->operands.size()) return run(grid->body(), weight);
    sample(grid, integer(grid->operand(dim)).value(), [&](int64_t index, double share) {
      fresh(grid->body().argument(dim)).number = Scalar::of_int(index);
      run_grid(grid, dim + 1, weight * share);
    });
  }

  void run_loop(ForOp loop, double weight) {
    auto carried = mapped(loop.initials(), [&](const Value* value) { return state(value); });
    const auto iterate = [&](std::optional<int64_t> index, double share) {
      State& counter = fresh(loop.index());
      if (index) counter.number = Scalar::of_int(*index);
      for (size_t i = 0; i < carried.size(); ++i) state(loop.carried(i)) = carried[i];
      run(loop.op->body(), weight * share);
      for (size_t i = 0; i < carried.size(); ++i) {
        carried[i] = state(loop.yielded(i));
        if (share != 1 || !index) carried[i].number.reset();  // It has missed some iterations.
      }
    };
    const auto begin = integer(loop.begin());
    const auto end = integer(loop.end());
    const auto step = integer(loop.step());
    const auto guess = [&] {
      assume(loop.op, "The length of this loop depends on data, and counts as one full step.");
      iterate(std::nullopt, 1);
    };
    if (!begin || !end || !step) {
      guess();
    } else if (const int64_t count = *end > *begin ? (*end - *begin - 1) / *step + 1 : 0;
               loop.is_while()) {
      for (int64_t i = 0; i < count && carried[0].integer() != 0; ++i) {
        if (!carried[0].number || i == visits_) {
          guess();
          break;
        }
        iterate(*begin + i * *step, 1);
      }
    } else {
      sample(loop.op, count, [&](int64_t i, double share) { iterate(*begin + i * *step, share); });
    }
    for (size_t i = 0; i < carried.size(); ++i) state(loop.op->result(i)) = carried[i];
  }

  void run_branches(const Op* op, double weight) {
    const auto condition = integer(op->operand(0));
    if (!condition) assume(op, "This condition depends on data, and both branches count.");
    for (const size_t branch : {0, 1}) {
      if (condition && (*condition != 0) != (branch == 0)) continue;
      run(op->body(branch), weight);
      for (size_t i = 0; i < op->results.size(); ++i) {
        State& result = state(op->result(i));
        const Value* yielded = op->body(branch).last()->operand(i);
        limit_to(result, yielded);
        if (condition) result.number = state(yielded).number;
      }
    }
  }

  // ---- Memory ----

  void add_tensor(TensorOp tensor) {
    Ints sizes;
    Ints strides;
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      sizes.push_back(integer(tensor.size(dim)).value());
      strides.push_back(integer(tensor.stride(dim)).value());
    }
    Ints key = {integer(tensor.pointer()).value(), bytes_of(tensor.dtype())};
    key.insert(key.end(), sizes.begin(), sizes.end());
    key.insert(key.end(), strides.begin(), strides.end());
    const Footprint empty(sizes, strides);
    const Traffic none{static_cast<double>(bytes_of(tensor.dtype())), empty, empty};
    traffic_of_[tensor.op] = &traffic_.try_emplace(key, none).first->second;
  }

  template <class Cover>
  void record(const Op* access, double elements, const Cover& cover) {
    if (elements == 0) return;
    Traffic& traffic = *traffic_of_.at(access->operand(0)->op);
    for (const auto& [trait, footprint] :
         {std::pair(kReads, &traffic.reads), std::pair(kWrites, &traffic.writes)}) {
      if (!has_trait(access->kind, trait)) continue;
      footprint->touch(elements);
      cover(*footprint);
    }
  }

  // Narrows the live lanes to what the mask is known to leave. False if it leaves none.
  bool apply_mask(State& access, const Value* mask) {
    if (!mask) return true;
    if (const Op* both = mask->defined_by(OpKind::And)) {
      return apply_mask(access, both->operand(0)) && apply_mask(access, both->operand(1));
    }
    const Op* less = mask->defined_by(OpKind::Lt);
    if (const int64_t dim = less ? numbered_dim(less->operand(0)) : -1; dim >= 0) {
      access.limit(dim, integer(less->operand(1)));
    }
    return integer(mask) != 0;
  }

  void run_access(BoxAccess box, double weight) {
    const bool loads = box.op->is(OpKind::Load);
    State& access = loads ? fresh(box.value()) : (scratch_ = State());
    if (!loads) {
      for (int dim = 0; dim < box.rank(); ++dim) {
        access.live.push_back(box.value()->type.is_tile() ? box.value()->type.size(dim)
                                                          : integer(box.count(dim)).value_or(1));
      }
    }
    for (int dim = 0; dim < box.rank(); ++dim) access.limit(dim, integer(box.count(dim)));
    if (!apply_mask(access, box.mask())) return;
    record(box.op, weight * access.lanes(), [&](Footprint& footprint) {
      for (int dim = 0; dim < box.tensor().rank(); ++dim) {
        const int64_t along = box.dim_along(dim);
        const int64_t count = along < box.rank() ? access.live[along] : 1;
        footprint.cover(dim, integer(box.origin(dim)), count);
      }
    });
    if (loads && box.rank() == 0 && !box.mask()) access.number = read(box);
  }

  std::optional<Scalar> read(BoxAccess box) {
    const TensorOp tensor = box.tensor();
    const Ints& contents = arguments_.at(tensor.pointer()->op)->contents;
    int64_t offset = 0;
    for (int dim = 0; dim < tensor.rank(); ++dim) {
      const auto origin = integer(box.origin(dim));
      if (!origin) return std::nullopt;
      offset += *origin * integer(tensor.stride(dim)).value();
    }
    if (offset < 0 || offset >= std::ssize(contents)) return std::nullopt;
    return Scalar::of_int(contents[offset]);
  }

  void run_access(IndexedAccess indexed, double weight) {
    const Op* op = indexed.op;
    State& access = op->results.empty() ? (scratch_ = State()) : fresh(op->result());
    for (const Value* operand : op->operands) {
      if (access.live.empty() && operand->type.is_tile()) access.live = state(operand).live;
      limit_to(access, operand);
    }
    if (!apply_mask(access, indexed.mask())) return;
    record(op, weight * access.lanes(), [&](Footprint& footprint) {
      for (int dim = 0; dim < indexed.tensor().rank(); ++dim) {
        footprint.cover(dim, integer(indexed.index(dim)), 1);
      }
    });
    if (op->is(OpKind::Atomic)) cost_.vector_flops += weight * flops_per_lane(op) * access.lanes();
  }

  const Function& function_;
  int64_t visits_;  // The most iterations of one loop that are visited.
  int64_t steps_ = 0;
  std::unordered_map<const Op*, const CostArgument*> arguments_;
  std::unordered_map<const Value*, State> states_;
  State scratch_;
  std::map<Ints, Traffic> traffic_;  // Equal views of one address share an entry.
  std::unordered_map<const Op*, Traffic*> traffic_of_;
  Cost cost_;
};

}  // namespace

Cost count_cost(Function function, std::span<const CostArgument> arguments) {
  remove_dead_code(*function.body);
  for (const int64_t visits : kVisitsPerLoop) {
    try {
      return Counter(function, arguments, visits).count();
    } catch (const OutOfSteps&) {  // NOLINT(bugprone-empty-catch): the next try visits fewer.
    }
  }
  TILE_FAIL("the last count has no limit");
}

}  // namespace tile
