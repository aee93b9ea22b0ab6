// Each end of each index is settled at the first place that can:
//
//   x[t]                         proved, if the loop ends at x's size
//   y[t]                         by the host: a guard that the loop ends within y, or an error
//   x[tile(start[i], end[i])]    by one `assert` ahead of the loop, which stays as it was
//   x[table[j], :]               by an `assert` of one scalar, just before the access
//   x[ids[t], :]                 by an `assert` and a mask, each with one lane for each id
//
// A false scalar stops the program, so only the last needs a mask.
#include <algorithm>

#include "codegen/analysis/axes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/ir/access.h"
#include "codegen/program/checks/extremes.h"

namespace tile {
namespace {

using checks::Extreme;
using checks::LaneModel;
using checks::Place;

// Whether a lane's coordinate or a loop's index goes into the number, other than by a load or a
// test.
bool follows_position(const Value* index) {
  const auto is_test = [](const Value* x) { return x->dtype() == DType::Bool; };
  const ValueSet reached = walk_back({index}, [&](const Value* x) {
    return is_test(x) || is_access(definer_of(x)) ? Values{} : direct_sources(x);
  });
  return std::ranges::any_of(reached, [&](const Value* x) {
    return !is_test(x) && (is_loop_index(x) || x->defined_by(OpKind::Iota));
  });
}

class AccessChecker {
 public:
  AccessChecker(const Function& function, const Ints& block_sizes, Integers& kernel,
                const Host& host, Op* access)
      : model_(function, block_sizes, kernel, access),
        host_(host),
        access_(access),
        tensor_(access->operand(0)) {}

  void run() {
    Values indices;
    for (int64_t dim = 0; dim < tensor_.rank(); ++dim) indices.push_back(model_.index(dim));
    data_lanes_ = model_.data_lanes();
    for (int64_t dim = first_dim(); dim < tensor_.rank(); ++dim) check(dim, indices[dim]);
  }

 private:
  // Of the indices along one dimension: the greatest, or with a `sign` of -1 the least.
  struct End {
    int64_t dim;
    int64_t sign;
    Affine limit;  // On `sign` times the index.
  };

  const Affine& of(Value* value) { return model_.integers().of(value); }
  Value*& operand(int64_t dim) const {
    return is_box_access(access_) ? BoxAccess{access_}.origin(dim)
                                  : IndexedAccess{access_}.index(dim);
  }
  Value* unless_skipped(Value* holds, const Place& place) {
    return model_.make(OpKind::Or, {holds, model_.negate(is_reached(model_, place))});
  }

  void check(int64_t dim, Value* index) {
    const Affine size = of(model_.value(tensor_.size(dim)));
    std::vector<End> unsettled;
    for (const End& end : {End{dim, -1, 0}, End{dim, 1, size - 1}}) {
      if (!host_settles(end, index)) unsettled.push_back(end);
    }
    if (unsettled.empty()) return;
    // As in PyTorch, a negative index from memory counts from the end. A position does not.
    const bool has_lanes =
        is_box_access(access_) && std::ranges::count(BoxAccess{access_}.dims(), dim) > 0;
    const bool wraps = unsettled[0].sign < 0 && model_.term(index).has_data && !has_lanes &&
                       !follows_position(operand(dim));
    for (const End& end : unsettled) check_on_device(end, index, wraps ? size * -1 : 0, size);
    if (wraps) count_from_end(dim);
  }

  bool host_settles(const End& end, Value* index) {
    const auto is_proved = [&](const std::optional<Extreme>& extreme) {
      return extreme && model_.integers().at_most(extreme->bound, end.limit);
    };
    const auto extreme = greatest(model_, {}, of(index) * end.sign);
    if (is_proved(extreme)) return true;
    // A mask may compare the index just as it was computed.
    if (is_indexed_access(access_) &&
        is_proved(greatest(model_, {}, of(model_.value(operand(end.dim))) * end.sign))) {
      return true;
    }
    if (!extreme || (!host_.can_trace_again && constant_int(extreme->is_attained) == 0))
      return false;
    if (model_.ask(host_, unless_skipped(model_.at_most(extreme->bound, end.limit), {})) != 0)
      return true;
    if (model_.ask(host_, extreme->is_attained) == 0) return false;
    Ints sizes;
    for (int64_t dim = first_dim(); dim < tensor_.rank(); ++dim)
      sizes.push_back(model_.ask(host_, model_.value(tensor_.size(dim))));
    throw UserError("IndexOutOfBounds",
                    cat("Index ", model_.ask(host_, model_.make(extreme->bound * end.sign)), " is ",
                        out_of_bounds(end.dim), ", which has shape [", join(sizes, ", "), "]."),
                    access_->location);
  }

  // The first index of a tensor that may lie anywhere is an address.
  int64_t first_dim() const { return tensor_.pointer()->op->attributes.flag("anywhere") ? 1 : 0; }

  std::string out_of_bounds(int64_t dim) const {
    return cat("out of bounds for dimension ", dim - first_dim(), " of `",
               tensor_.op->result()->name, "`");
  }

  // From the outermost to the access itself, where everything is known.
  std::vector<Place> places() const {
    const int innermost = static_cast<int>(model_.nest().size());
    std::vector<Place> all;
    for (int depth = 1; depth <= innermost; ++depth) all.push_back({depth, {}});
    all.push_back({innermost, data_lanes_});
    Place& last = all.emplace_back(innermost);
    for (int64_t dim = 0; dim < std::ssize(model_.shape()); ++dim) last.lanes.insert(dim);
    return all;
  }

  void check_on_device(const End& end, Value* index, const Affine& least, const Affine& size) {
    for (const Place& place : places()) {
      const auto extreme = greatest(model_, place, of(index) * end.sign);
      if (!extreme || constant_int(extreme->is_attained) != 1) continue;
      // Both sides, in case the end itself has wrapped.
      Value* at = model_.make(extreme->bound * end.sign);
      Value* is_inside =
          model_.make(OpKind::And, {model_.make(OpKind::Le, {model_.make(least), at}),
                                    model_.make(OpKind::Lt, {at, model_.make(size)})});
      if (asserted_.insert(is_inside).second) require(is_inside, place, end.dim);
      return;
    }
    TILE_FAIL("no place knows an index");
  }

  // The assert's test is marked like the mask's, so that `simplify` makes them one.
  static Value* as_bounds(Value* test) {
    if (const Op* either = test->defined_by(OpKind::Or))
      std::ranges::for_each(either->operands, as_bounds);
    Op* both = test->type.is_tile() ? test->defined_by(OpKind::And) : nullptr;
    if (both && both->operand(0)->defined_by(OpKind::Le)) both->attributes.set("bounds", 1);
    return test;
  }

  void require(Value* is_inside, const Place& place, int64_t dim) {
    const std::vector<Op*>& nest = model_.nest();
    Builder builder = Builder::before(place.depth < std::ssize(nest) ? nest[place.depth] : access_);
    builder.location = access_->location;
    Value* holds = unless_skipped(is_inside, place);
    const std::set<int64_t> lanes = model_.term(holds).place.lanes;
    std::string message = "An index is " + out_of_bounds(dim);
    if (const auto size = constant_int(tensor_.size(dim)))
      message += cat(", which has size ", *size);
    builder.create(OpKind::Assert, {as_bounds(model_.emit(builder, holds, place.depth, lanes))}, {},
                   {{"message", message + "."}, {"bounds", 1}});
    if (lanes.empty()) return;

    const std::set<int64_t> own = model_.term(is_inside).place.lanes;
    Ints dims;
    for (int64_t i = 0; i < std::ssize(model_.shape()); ++i) {
      dims.push_back(own.contains(i) ? std::distance(own.begin(), own.find(i)) : -1);
    }
    Value* mask = as_bounds(model_.emit(builder, is_inside, place.depth, own));
    if (!own.empty()) mask = builder.arrange(mask, dims, model_.shape());
    if (is_box_access(access_) && !BoxAccess{access_}.mask())
      return access_->operands.push_back(mask);
    Value*& old = is_box_access(access_) ? access_->operands.back() : IndexedAccess{access_}.mask();
    old = builder.both(old, mask);
  }

  void count_from_end(int64_t dim) {
    Builder builder = Builder::before(access_);
    Value*& index = operand(dim);
    Value* from_end = builder.add(index, builder.cast(tensor_.size(dim), index->dtype()));
    index = builder.select(builder.apply(OpKind::Lt, index, 0), from_end, index);
  }

  LaneModel model_;
  const Host& host_;
  Op* access_;
  TensorOp tensor_;
  std::set<int64_t> data_lanes_;  // Of the indices and the mask.
  std::set<const Value*> asserted_;
};

}  // namespace

void check_bounds(Function& function, const Config& config, const Host& host) {
  const Ints block_sizes = block_sizes_of(function, config);
  Integers kernel;
  std::vector<Op*> accesses;
  walk(*function.body, [&](Op* op) {
    if (is_access(op)) accesses.push_back(op);
  });
  for (Op* access : accesses) AccessChecker(function, block_sizes, kernel, host, access).run();
}

}  // namespace tile
