// Layouts spread from anchors, the most demanding first, along every edge that decides one. They
// never spread through a wide broadcast to its result, nor through index arithmetic, which is
// computed again in each layout that needs it. They cross a `pick` if shuffles can then serve it.
// Where two layouts meet, a `convert` stands between them.
//
//   s = wgmma(q, k)                 an anchor: the accumulator's layout
//   p = exp(s - max(s))           the same, and the maximum has it without the columns
//   select(rows < n, p, 0)        `rows` is made again in that layout
//   store(out.T, p)               an anchor that loses, so a `convert` may come first
#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "codegen/analysis/dependence.h"
#include "codegen/analysis/integers.h"
#include "codegen/gpu/layout/boxes.h"
#include "codegen/gpu/layout/gathered_rows.h"
#include "codegen/gpu/layout/layouts.h"
#include "codegen/gpu/layout/moves.h"
#include "codegen/gpu/layout/shared_tile.h"
#include "codegen/gpu/layout/vectors.h"
#include "codegen/gpu/layout/warp_dots.h"
#include "codegen/gpu/passes.h"
#include "codegen/ir/access.h"
#include "codegen/ir/rewrite.h"

namespace tile {
namespace {

// A thread with more elements than this would take minutes to compile.
constexpr int64_t kMostRegisters = 4096;
// Larger tiles are stored from whatever layout they have, rather than claim shared memory.
constexpr int64_t kMostTransposedBytes = 32768;

// So many neighbouring elements fill a sector of memory, and should go with one access.
constexpr int64_t kLeastNeighbours = 16;
// A broadcast to so few copies is a join, or unpacks a word, and each thread should keep its own.
constexpr int64_t kMostCopies = 8;
// One thread reduces a row this short, such as a point's coordinates, however it is aligned.
constexpr int64_t kMostOwnLanes = 8;
// A scan shuffles once for each run, so one that no access decides takes long ones.
constexpr int64_t kScannedRun = 16;

// Whether neighbouring threads would reach short runs that lie apart.
bool scatters(BoxAccess box, const Layout& layout, int64_t warp_size) {
  const auto contiguous = contiguous_dim(box);
  if (!contiguous || box.value()->type.size(*contiguous) < 8) return false;
  const int64_t run = run_length(layout, *contiguous);
  const auto is_first = [](const Digit& d) { return d.owner == Owner::Thread && d.stride == 1; };
  for (const Digit& digit : layout.dims[*contiguous] | std::views::drop(run > 1 ? 1 : 0)) {
    if (is_first(digit)) return false;
    if (digit.owner == Owner::Register || digit.stride >= warp_size) break;
  }
  return run < 4 && std::ranges::any_of(layout.dims | std::views::join, is_first);
}

int64_t dim_of(const Op* op) { return op->attributes.integer("dim"); }

Layout layout_after_deal(const Op* deal, const Layout& source) {
  return dealt_layout(source, dim_of(deal), deal->result()->type.size(dim_of(deal)));
}

Layout layout_before_arrange(const Op* arrange, const Layout& result) {
  const Ints& dims = arrange->attributes.ints("dims");
  Ints inverse(arrange->operand(0)->type.rank(), -1);
  for (int64_t i = 0; i < std::ssize(dims); ++i) {
    if (dims[i] >= 0) inverse[dims[i]] = i;
  }
  return select_dims(result, inverse);
}

// With the copies in registers. It decides nothing if some of the `threads` have no lanes of their
// own.
Layout layout_of_copies(const Op* arrange, int64_t threads, const Layout& source) {
  if (count_owned(source, Owner::Thread) < power_of_two_in(threads)) return {};
  const Ints& dims = arrange->attributes.ints("dims");
  const auto image = [&](LaneStep step) {
    return LaneStep{std::ranges::find(dims, step.dim) - dims.begin(), step.lanes};
  };
  return regrouped(source, arrange->result()->type.shape, image, 0);
}

// The matrices that a loop with no dot carries and reduces along their columns, as a substitution
// does. A dot's layout spreads each column over 32 threads.
Values summed_down_columns(const Op* loop) {
  if (has_dots(loop->body())) return {};
  return filtered(loop->result_values(), [&](const Value* tile) {
    return tile->type.rank() == 2 && has_op(loop->body(), [&](const Op* op) {
             return op->is(OpKind::Reduce) && dim_of(op) == 0 &&
                    op->operand(0)->type.shape == tile->type.shape;
           });
  });
}

// The sets of tiles of an op that must have one layout.
std::vector<Values> lockstep_groups(Op* op) {
  std::vector<Values> groups;
  if (op->is(OpKind::For, OpKind::If)) {
    for (size_t i = 0; i < op->results.size(); ++i) {
      Values& group = groups.emplace_back(Values{op->result(i)});
      for (const auto& block : op->blocks) group.push_back(block->last()->operand(i));
      if (op->is(OpKind::For))
        group.insert(group.end(), {ForOp{op}.carried(i), ForOp{op}.initial(i)});
    }
  } else if (is_dot(op)) {
    groups.push_back({op->result(), op->operand(2)});
  } else if (is_elementwise(op->kind) || is_access(op) ||
             op->is(OpKind::Mask, OpKind::Pick, OpKind::Scan, OpKind::Print, OpKind::Asm) ||
             (op->is(OpKind::Exchange) && !gathers_tiles(op))) {
    Values& group = groups.emplace_back(op->result_values());
    group.insert(group.end(), op->operands.begin() + (op->is(OpKind::Pick) ? 1 : 0),
                 op->operands.end());
  }
  for (Values& group : groups) std::erase_if(group, [](Value* v) { return !v->type.is_tile(); });
  return groups;
}

class Assigner {
 public:
  Assigner(Function& function, const Target& target)
      : function_(function),
        body_(*function.body),
        target_(target),
        threads_(function.attributes.integer("threads")),
        folds_(find_all(body_, [](Op* op) { return op->is(OpKind::Reduce, OpKind::Scan); })),
        has_dots_(has_dots(body_)),
        reduces_without_dots_(has_op(body_, OpKind::Reduce) && !has_dots_) {
    walk(body_, [&](Op* op) {
      link(op);
      note_index_arithmetic(op);
    });
  }

  void run() {
    give_layouts_to_producer(function_, target_.warp_size);
    std::vector<Anchor> anchors;
    walk(body_, [&](Op* op) { add_anchors(op, anchors); });
    for (const Op* arrange : find_all(body_, OpKind::Arrange)) add_unpacking(arrange, anchors);
    std::ranges::stable_sort(anchors, std::greater{}, &Anchor::priority);
    for (const Anchor& anchor : anchors) spread(anchor.value, anchor.layout);
    if (has_op(body_, on_matrix_unit))
      lay_out_vectors(function_, lockstep_groups, target_.warp_size);
    walk(body_, [&](Op* op) { impose_own_layouts(op); });
    walk(body_, [&](Op* op) { reconcile(op); });
    remove_dead_code(body_);
    walk(body_, [&](Op* op) { check_size(op); });
  }

 private:
  struct Anchor {
    Value* value;
    Layout layout;
    std::array<int64_t, 3> priority;  // Dots, then the largest tile, then the widest access.
  };
  struct Edge {
    Value* to;
    std::function<Layout(const Layout&)> derive;  // It gives an empty one if it decides nothing.
    bool moves = false;
  };

  bool is_index_arithmetic(const Value* value) const { return index_ops_.contains(value->op); }

  void note_index_arithmetic(const Op* op) {
    const bool is_cheap = is_elementwise(op->kind) ||
                          op->is(OpKind::Constant, OpKind::Iota, OpKind::Arrange, OpKind::Mask);
    const auto is_known = [&](const Value* v) {
      return v->type.is_scalar() || is_index_arithmetic(v);
    };
    if (is_cheap && op->result()->type.is_tile() && std::ranges::all_of(op->operands, is_known)) {
      index_ops_.insert(op);
    }
  }

  void link(Op* op) {
    for (const Values& group : lockstep_groups(op)) {
      for (Value* from : group) {
        for (Value* to : group) edges_[from].push_back({to, std::identity{}});
      }
    }
    if (op->is(OpKind::Reduce)) {
      const int64_t dim = op->attributes.integer("dim");
      edges_[op->operand(0)].push_back(
          {op->result(), [dim](const Layout& layout) { return without_dim(layout, dim); }});
    } else if (op->is(OpKind::Deal)) {
      edges_[op->operand(0)].push_back({op->result(), std::bind_front(layout_after_deal, op)});
    } else if (op->is(OpKind::Pick)) {
      link_pick(op);
    } else if (op->is(OpKind::Arrange) && op->result()->type.is_tile()) {
      edges_[op->result()].push_back({op->operand(0), [op](const Layout& layout) {
                                        return layout_before_arrange(op, layout);
                                      }});
      if (keeps_copies(op)) {
        edges_[op->operand(0)].push_back(
            {op->result(), std::bind_front(layout_of_copies, op, threads_), true});
      }
      if (op->operand(0)->type.elements() != op->result()->type.elements()) return;
      edges_[op->operand(0)].push_back({op->result(), [op](const Layout& layout) {
                                          return select_dims(layout, op->attributes.ints("dims"));
                                        }});
    }
  }

  // A short row that is reduced belongs in one thread, which its load does not know.
  bool keeps_copies(const Op* arrange) const {
    const Type& source = arrange->operand(0)->type;
    const Type& type = arrange->result()->type;
    const auto reduces_short_row = [&](const Op* op) {
      return op->operand(0)->type.shape == type.shape && type.size(dim_of(op)) <= kMostOwnLanes &&
             arrange->attributes.ints("dims")[dim_of(op)] >= 0;
    };
    const int64_t copies = type.elements() / source.elements();
    return source.is_tile() && copies > 1 && copies <= kMostCopies &&
           std::ranges::none_of(folds_, reduces_short_row);
  }

  void link_pick(const Op* pick) {
    std::optional<Move> found = Move::of(pick, threads_, target_.warp_size);
    if (!found) return;
    const Move* move = &moves_.emplace_back(std::move(*found));
    Value* source = pick->operand(0);
    Value* result = pick->result();
    edges_[source].push_back({result, std::bind_front(&Move::result_layout, move), true});
    edges_[result].push_back({source, std::bind_front(&Move::source_layout, move), true});
    if (kMostParts * result->type.elements() < source->type.elements()) return;
    for (const LaneStep digit : move->fixed_digits()) cuts_.emplace_back(source->type.shape, digit);
  }

  // Where a tile of this shape is cut into parts, a thread should hold the same lanes of each. That
  // goes for every such tile, since parts are often joined again.
  Layout coalesced(const Type& type, int64_t fastest, int64_t run) const {
    std::vector<LaneStep> digits;
    for (const auto& [shape, digit] : cuts_) {
      const bool is_far = digit.dim != fastest || digit.lanes >= kLeastNeighbours;
      if (shape == type.shape && is_far) digits.push_back(digit);
    }
    // A scan along the runs sends few totals between warps.
    const auto folds = filtered(folds_, [&](const Op* op) {
      return op->operand(0)->type.shape == type.shape &&
             !(op->is(OpKind::Scan) && dim_of(op) == fastest);
    });
    // Threads that hold copies do all the work again. Beside dots, they have little.
    while (!has_dots_ && run % 4 == 0 && power_of_two_in(type.elements()) < run * threads_)
      run /= 2;
    // So do those that share a column which is reduced, with all that follows from its total.
    const auto folds_columns = [&](const Op* op) {
      return op->is(OpKind::Reduce) && dim_of(op) != fastest &&
             !op->operand(0)->defined_by(OpKind::For) && type.size(dim_of(op)) > kMostOwnLanes;
    };
    while (!has_dots_ && std::ranges::any_of(folds, folds_columns) && run % 4 == 0 &&
           run * bytes_of(type.dtype) > kLeastCopyBytes &&
           type.size(fastest) < run * target_.warp_size)
      run /= 2;
    if (type.size(fastest) <= kMostOwnLanes && contains(folds, fastest, dim_of))
      run = type.size(fastest);
    Layout layout = coalesced_layout(type.shape, fastest, run, threads_, target_.warp_size, false,
                                     mapped(folds, dim_of));
    // A scan is cheapest along a thread's neighbouring lanes, and sectors lie within rows.
    for (const Op* op : folds) {
      if (!op->is(OpKind::Scan) || type.size(fastest) < 8) continue;
      std::ranges::stable_sort(layout.dims[dim_of(op)], {}, &Digit::owner);
    }
    return with_registers_for(layout, digits);
  }

  Layout plain(const Type& type) const {
    const int64_t last = type.rank() - 1;
    const bool is_scanned = std::ranges::any_of(folds_, [&](const Op* op) {
      return op->is(OpKind::Scan) && op->operand(0)->type.shape == type.shape && dim_of(op) == last;
    });
    return coalesced(type, last, is_scanned ? kScannedRun : 1);
  }

  // For misaligned rows, if they are long enough to pay for a span's two ends. Also for rows that
  // are reduced and may end early, so that only one warp has both live lanes and dead ones.
  std::optional<Layout> in_spans(BoxAccess box) const {
    const Type& type = box.value()->type;
    const auto dim = contiguous_dim(box);
    const int64_t warp_size = target_.warp_size;
    if (!dim) return std::nullopt;
    const bool is_whole = provably_at_most(type.size(*dim), Affine::of(box.count(*dim)));
    const bool ends_early =
        reduces_without_dots_ && !is_whole &&
        aligned_run(box, target_.vector_bytes) * bytes_of(type.dtype) == target_.vector_bytes;
    if (!(is_misaligned(box) || ends_early) || box.is_masked_by_lane() ||
        type.size(*dim) % warp_size != 0 || type.elements() > kMostUnrolled * threads_) {
      return std::nullopt;
    }
    const int64_t bytes = bytes_of(type.dtype);
    const int64_t run = std::gcd(type.size(*dim) / warp_size, target_.vector_bytes / bytes);
    Layout layout = coalesced_layout(type.shape, *dim, run, threads_, warp_size, true);
    const bool pays = run_length(layout, *dim) * bytes >= kLeastShiftedBytes &&
                      runs_in_span(layout, *dim, warp_size) > 1;
    return pays ? std::optional(layout) : std::nullopt;
  }

  Layout suited_to(BoxAccess box) const {
    const Type& type = box.value()->type;
    if (box.op->is(OpKind::TmaStore)) return accumulator_layout(type.shape, threads_);
    if (const std::optional<Layout> layout = in_spans(box)) return *layout;
    return coalesced(type, contiguous_dim(box).value_or(type.rank() - 1),
                     aligned_run(box, target_.vector_bytes));
  }

  static bool on_matrix_unit(const Op* op) { return is_dot(op) && !op->is(OpKind::Dot); }

  // The layout of the left operand (0), or of the accumulator and the result (2).
  Layout demanded_by(const Op* dot, size_t operand) const {
    if (dot->is(OpKind::Wgmma))
      return accumulator_layout(dot->operand(operand)->type.shape, threads_);
    const WarpDot split(dot, threads_, target_);
    return operand == 0 ? split.whole_left : split.whole_sum;
  }

  void add_anchors(Op* op, std::vector<Anchor>& anchors) const {
    const auto add = [&](Value* value, const Layout& layout, int64_t urgency, int64_t width) {
      anchors.push_back({value, layout, {urgency, value->type.elements(), width}});
    };
    if (on_matrix_unit(op)) {
      add(op->result(), demanded_by(op, 2), 2, 0);
      if (op->operand(0)->type.is_tile()) add(op->operand(0), demanded_by(op, 0), 2, 0);
    } else if (op->attributes.has("transposes_runs_of")) {
      const SharedTile tile = SharedTile::of(op);
      const int64_t run = op->attributes.integer("transposes_runs_of");
      add(op->operand(0),
          transposing_layout(tile.type.shape, 1 - tile.inner, run,
                             tile.grain / tile.element_bytes(), kBankBytes / tile.grain, threads_),
          1, 0);
    } else if (op->attributes.flag("gathers")) {
      add(row_offsets_of(op), needed(op, op->operands.size() - 2), 1, 0);
    } else if (op->is(OpKind::For) && has_op(body_, on_matrix_unit)) {
      for (Value* tile : summed_down_columns(op)) add(tile, plain(tile->type), 3, 0);
    } else if (reads_ring(op)) {
      const Type& type = op->result()->type;
      const int64_t run = target_.vector_bytes / bytes_of(type.dtype);
      add(op->result(),
          coalesced(type, SharedTile::of(op->operand(0)->op->operand(0)->op).inner, run), 0, run);
    } else if (op->is(OpKind::Dot)) {
      const Type& type = op->result()->type;
      add(op->result(), coalesced(type, type.rank() - 1, 4), 1, 0);
    } else if (is_box_access(op) && BoxAccess{op}.value()->type.is_tile()) {
      const BoxAccess box{op};
      // Spans suit aligned rows as well as any other layout.
      const int64_t width = in_spans(box)
                                ? target_.vector_bytes / bytes_of(box.tensor().dtype()) + 1
                                : aligned_run(box, target_.vector_bytes);
      add(box.value(), suited_to(box), 0, width);
    } else if (const auto run =
                   is_indexed_access(op) ? indexed_run({op}, target_.vector_bytes) : std::nullopt) {
      Value* value = IndexedAccess{op}.value();
      // Atomics are slow enough to decide. If they go an element at a time, threads should be
      // neighbours.
      const bool is_atomic = op->is(OpKind::Atomic);
      const bool has_vectors = !is_atomic || op->attributes.flag("adds");
      add(value, coalesced(value->type, run->dim, has_vectors ? run->length : 1), 0,
          is_atomic ? INT32_MAX : run->length);
    }
    for (Value* result : op->result_values()) {
      if (result->type.is_tile()) add(result, plain(result->type), 0, -1);
    }
  }

  // A load that is unpacked counts for as much as it becomes.
  void add_unpacking(const Op* arrange, std::vector<Anchor>& anchors) const {
    if (!keeps_copies(arrange)) return;
    const ValueSet inputs = inputs_of(arrange->operand(0));
    for (const Anchor& load : filtered(anchors, [&](const Anchor& anchor) {
           return anchor.priority[2] > 0 && inputs.contains(anchor.value) &&
                  anchor.value->type.shape == arrange->operand(0)->type.shape;
         })) {
      anchors.push_back({load.value, load.layout, {0, arrange->result()->type.elements(), 0}});
    }
  }

  void spread(Value* start, const Layout& first) {
    const auto is_open = [&](const Value* value) {
      return value->type.is_tile() && value->type.layout.empty() && !is_index_arithmetic(value);
    };
    if (!is_open(start)) return;
    start->type.layout = first;
    // With each tile, whether its layout has been regrouped on its way.
    std::vector<std::pair<Value*, bool>> work{{start, false}};
    for (size_t next = 0; next < work.size(); ++next) {
      const auto [value, has_moved] = work[next];
      for (const Edge& edge : edges_[value]) {
        const Layout layout = is_open(edge.to) ? edge.derive(value->type.layout) : Layout{};
        const bool moved = has_moved || edge.moves;
        Op* load = edge.to->defined_by(OpKind::Load);
        if (layout.empty() || (moved && load && scatters({load}, layout, target_.warp_size)))
          continue;
        edge.to->type.layout = layout;
        work.emplace_back(edge.to, moved);
      }
    }
  }

  // Some ops have no choice, whatever reached their results first.
  void impose_own_layouts(Op* op) const {
    if (on_matrix_unit(op)) {
      op->result()->type.layout = demanded_by(op, 2);
    } else if (op->is(OpKind::Reduce)) {
      op->result()->type.layout =
          without_dim(own_or_plain(op->operand(0)), op->attributes.integer("dim"));
    } else if (op->is(OpKind::Deal)) {
      op->result()->type.layout = layout_after_deal(op, own_or_plain(op->operand(0)));
    } else if (op->is(OpKind::Asm, OpKind::Scan)) {
      for (Value* result : op->result_values()) result->type.layout = op->result()->type.layout;
    } else if (op->is(OpKind::For)) {
      for (size_t i = 0; i < op->results.size(); ++i)
        ForOp{op}.carried(i)->type = op->result(i)->type;
    }
  }

  // The same tile in this layout.
  Value* in_layout(Value* value, const Layout& layout) {
    if (!value->type.is_tile() || value->type.layout == layout) return value;
    for (Value* version : versions_[value]) {
      if (version->type.layout == layout) return version;
    }
    Type type = value->type;
    type.layout = layout;
    Value* version = nullptr;
    if (Op* op = value->op;
        is_index_arithmetic(value) || value->defined_by(OpKind::Arrange) || is_read_again(value)) {
      const Layout before = op->is(OpKind::Arrange) ? layout_before_arrange(op, layout) : layout;
      Values operands;
      for (Value* operand : op->operands) operands.push_back(in_layout(operand, before));
      version = Builder::after(op).value(op->kind, operands, type, op->attributes);
    } else {
      version = Builder::after(value).value(OpKind::Convert, {value}, type);
    }
    version->name = value->name;
    return versions_[value].emplace_back(version);
  }

  Layout own_or_plain(const Value* value) const {
    return value->type.layout.empty() ? plain(value->type) : value->type.layout;
  }

  // A store takes the layout that its value has, unless that scatters.
  Layout layout_for_store(BoxAccess box) const {
    const Type& type = box.value()->type;
    if (type.layout.empty() || box.op->is(OpKind::TmaStore)) return suited_to(box);
    // Each instruction's parts of sectors go to L2 by themselves.
    const auto dim = contiguous_dim(box);
    const int64_t run = dim && type.size(*dim) > kMostOwnLanes ? run_length(type.layout, *dim) : 1;
    const int64_t width = std::gcd(run, aligned_run(box, target_.vector_bytes));
    const bool splinters = !has_dots_ && run >= 3 * width && !box.head() && !in_spans(box) &&
                           width * bytes_of(type.dtype) < target_.vector_bytes;
    const bool converts = type.bytes() <= kMostTransposedBytes &&
                          (splinters || scatters(box, type.layout, target_.warp_size));
    return converts ? suited_to(box) : type.layout;
  }

  // The layout in which the op needs this operand, which is a tile.
  Layout needed(Op* op, size_t i) const {
    const Value* operand = op->operand(i);
    switch (op->kind) {
      case OpKind::For: return op->result(i - ForOp::kBounds)->type.layout;
      case OpKind::Yield: return op->parent->parent->result(i)->type.layout;
      case OpKind::Wgmma:
      case OpKind::WarpDot: return demanded_by(op, i);
      case OpKind::Arrange:
        if (op->result()->type.is_scalar()) return own_or_plain(operand);
        return layout_before_arrange(op, op->result()->type.layout);
      case OpKind::Print: {
        const auto is_tile = [](const Value* value) { return value->type.is_tile(); };
        return own_or_plain(*std::ranges::find_if(op->operands, is_tile));
      }
      case OpKind::Pick: return i == 0 ? own_or_plain(operand) : op->result()->type.layout;
      case OpKind::Exchange:
        return gathers_tiles(op) ? own_or_plain(operand) : op->result()->type.layout;
      case OpKind::Fill:
        return RowHolders(operand->type.size(0), function_, target_.warp_size).layout();
      case OpKind::Assert:
      case OpKind::Deal:
      case OpKind::Stage:
      case OpKind::Reduce: return own_or_plain(operand);
      case OpKind::Store:
      case OpKind::TmaStore: return i == 1 ? layout_for_store({op}) : op->operand(1)->type.layout;
      case OpKind::Scatter: return own_or_plain(op->operand(1));
      default: return op->result()->type.layout;
    }
  }

  void reconcile(Op* op) {
    if (index_ops_.contains(op)) return;
    for (size_t i = 0; i < op->operands.size(); ++i) {
      if (op->operand(i)->type.is_tile())
        op->operands[i] = in_layout(op->operand(i), needed(op, i));
    }
    if (op->is(OpKind::Stage) && !op->attributes.has("inner"))
      op->attributes.set("inner", dim_of_runs(op->operand(0)->type.layout));
  }

  void check_size(const Op* op) const {
    for (const Value* result : op->result_values()) {
      if (registers_of(result->type) <= kMostRegisters) continue;
      throw UserError("InvalidConfig",
                      cat("a tile of ", result->type.elements(), " elements is too large for ",
                          threads_, " threads: lower block_sizes, or set reduction_loops"),
                      op->location);
    }
  }

  const Function& function_;
  Block& body_;
  const Target& target_;
  int64_t threads_;
  std::vector<Op*> folds_;
  bool has_dots_;
  bool reduces_without_dots_;
  std::unordered_set<const Op*> index_ops_;
  std::map<const Value*, std::vector<Edge>> edges_;
  std::deque<Move> moves_;
  std::vector<std::pair<Shape, LaneStep>> cuts_;
  std::map<const Value*, Values> versions_;
};

}  // namespace

void assign_layouts(Function& function, const Target& target) { Assigner(function, target).run(); }

}  // namespace tile
