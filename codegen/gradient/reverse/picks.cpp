// A reshape, a slice, a flip or a join reads the lane at `base + sum(stride * digit)`, where the
// digits are those of the reading lane's position in some mixed radix. Those digits are found from
// a table of the indices. Where they can be read back from that sum, the adjoint is one more
// `pick`. The others, such as that of a `repeat`, are summed by a loop. If the indices are data, or
// have no such form, a loop takes the reading lanes one by one.
#include "codegen/gradient/reverse/picks.h"

#include "codegen/analysis/constant_lanes.h"
#include "codegen/analysis/dependence.h"
#include "codegen/ir/formula.h"
#include "codegen/ir/rewrite.h"

namespace tile::gradient {
namespace {

using enum OpKind;

constexpr int64_t kMostUnrolled = 4;
constexpr int kLongestIndex = 512;
constexpr int64_t kLargestTable = 1 << 22;

struct Digit {
  int64_t dim;     // Of the reading tile,
  int64_t weight;  // where a step of it is so many lanes.
  int64_t size;
  int64_t stride;
};

struct Digits {
  Ints first;  // The first lane that reads inside the tile.
  int64_t base = 0;
  std::vector<Digit> told;  // The longest stride comes first.
  std::vector<Digit> summed;
};

// A copy of an index that has these sizes for its axes; null unless lanes and constants decide it.
Value* with_sizes(Builder& b, const Value* index, const Shape& sizes, int& budget) {
  const Op* op = index->op;
  const bool is_known = op && (op->is(Iota, Constant, Arrange) || is_elementwise(op->kind));
  if (!is_known || is_float(index->dtype()) || --budget < 0) return nullptr;
  Shape inner = sizes;
  if (op->is(Arrange)) {
    inner.assign(op->operand(0)->type.rank(), Dim(1));
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (const int64_t from = op->attributes.ints("dims")[i]; from >= 0) inner[from] = sizes[i];
    }
  }
  const Values operands =
      mapped(op->operands, [&](Value* x) { return with_sizes(b, x, inner, budget); });
  const Type type = Type::tile(index->dtype(), index->type.is_tile() ? sizes : Shape{});
  return contains(operands, nullptr) ? nullptr : b.value(op->kind, operands, type, op->attributes);
}

class Transpose {
 public:
  Transpose(const Kernel& kernel, const Type& tile, const Values& indices, Ints kept,
            const Shape& shape)
      : kernel_(kernel), tile_(tile), indices_(indices), kept_(std::move(kept)), shape_(shape) {
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim].is_axis() && !contains(kept_, dim)) reading_.push_back(dim);
    }
    for (int64_t dim = 0; dim < tile.rank(); ++dim) {
      if (kept_[dim] < 0 && tile.shape[dim].is_axis()) read_.push_back(dim);
    }
    if (const auto places = table()) digits_ = fit(*places);
  }

  Adjoint of(Builder& b, const Adjoint& picked) const {
    const DType dtype = wide(tile_.dtype);
    const auto is_moved = [&](const Condition& each) {
      return std::ranges::any_of(reading_, [&](int64_t dim) { return each.follows(dim); });
    };
    const auto excludes_lanes = [&](const Condition& each) {
      return is_moved(each) &&
             !(each.is_count() && constant_int(each.value) >= lanes(shape_, each.dims[0]));
    };
    const Conditions moving = filtered(picked.live, excludes_lanes);
    const bool is_alone = digits_ && digits_->summed.empty();
    Value* values = zeroed(b, is_alone ? picked.value : b.cast(picked.value, dtype), moving);
    Adjoint result{scatter(b, values), picked.factor, moved(picked.live, kept_)};
    for (const int64_t dim : read_)
      result.live.push_back({b.integer(lanes(tile_.shape, dim)), {dim}});
    const Conditions padding = filtered(moving, std::not_fn(&Condition::is_choice));
    if (padding.empty() && is_alone && reaches_all()) return result;
    Value* ones = zeroed(b, filled(b, Type::tile(DType::F32, shape_), 1), padding);
    return result.where(conditions_of(b.apply(Ne, {scatter(b, ones), b.real(0)})));
  }

 private:
  int64_t lanes(const Shape& shape, int64_t dim) const { return kernel_.lanes(shape[dim]); }

  int64_t lanes(const Shape& shape, const Ints& dims) const {
    int64_t product = 1;
    for (const int64_t dim : dims) product *= lanes(shape, dim);
    return product;
  }

  bool reaches_all() const {
    int64_t reached = 1;
    int64_t last = digits_->base;
    for (const Digit& digit : digits_->told) {
      reached *= digit.size;
      last += std::max<int64_t>(digit.stride, 0) * (digit.size - 1);
    }
    return reached == lanes(tile_.shape, read_) && last == reached - 1;
  }

  // For each reading lane, the row-major place that it reads, or -1.
  std::optional<Ints> table() const {
    if (lanes(shape_, reading_) > kLargestTable) return std::nullopt;
    Shape sizes(shape_.size(), Dim(1));
    for (const int64_t dim : reading_) sizes[dim] = lanes(shape_, dim);
    Block scratch;
    Builder b(scratch);
    int budget = kLongestIndex;
    Ints places(lanes(shape_, reading_));
    for (const int64_t dim : read_) {
      const auto is_in_the_way = [&](int64_t own) {
        return own >= 0 && indices_[dim]->type.is_tile() && varies_along(indices_[dim], own);
      };
      const Value* index = std::ranges::any_of(kept_, is_in_the_way)
                               ? nullptr
                               : with_sizes(b, indices_[dim], sizes, budget);
      const auto along = index ? constant_lanes(index, sizes) : std::nullopt;
      if (!along) return std::nullopt;
      const int64_t size = lanes(tile_.shape, dim);
      for (size_t i = 0; i < places.size(); ++i) {
        const int64_t at = (*along)[i];
        places[i] = places[i] < 0 || at < 0 || at >= size ? -1 : places[i] * size + at;
      }
    }
    return places;
  }

  std::optional<Digits> fit(const Ints& places) const {
    const Ints paces =
        row_major_strides(mapped(reading_, [&](int64_t dim) { return Dim(lanes(shape_, dim)); }));
    const auto is_inside = [](int64_t place) { return place >= 0; };
    const int64_t first = std::ranges::find_if(places, is_inside) - places.begin();
    if (first == std::ssize(places)) return std::nullopt;
    const int64_t last =
        std::find_if(places.rbegin(), places.rend(), is_inside).base() - places.begin() - 1;
    Digits found{Ints(shape_.size()), places[first]};
    std::vector<Digit> all;
    Ints lanes_of_box{first};
    Ints expected{found.base};
    for (size_t i = 0; i < reading_.size(); ++i) {
      const int64_t size = lanes(shape_, reading_[i]);
      found.first[reading_[i]] = first / paces[i] % size;
      const int64_t length = last / paces[i] % size - found.first[reading_[i]] + 1;
      for (int64_t weight = 1; weight < length; weight *= all.back().size) {
        const auto at = [&](int64_t step) { return places[first + step * weight * paces[i]]; };
        Digit digit{reading_[i], weight, 2, at(1) - at(0)};
        while (digit.size * weight < length && at(digit.size) == at(0) + digit.size * digit.stride)
          ++digit.size;
        if (length % (weight * digit.size) != 0) return std::nullopt;
        all.push_back(digit);
        const size_t count = expected.size();
        for (size_t k = count; k < count * digit.size; ++k) {
          lanes_of_box.push_back(lanes_of_box[k - count] + weight * paces[i]);
          expected.push_back(expected[k - count] + digit.stride);
        }
      }
    }
    const auto place_at = [&](int64_t lane) { return places[lane]; };
    if (std::ranges::count_if(places, is_inside) != std::ssize(expected) ||
        mapped(lanes_of_box, place_at) != expected)
      return std::nullopt;
    std::ranges::stable_sort(all, {}, [](const Digit& digit) { return std::abs(digit.stride); });
    int64_t reach = 0;
    for (const Digit& digit : all) {
      if (std::abs(digit.stride) <= reach) {
        found.summed.push_back(digit);
        continue;
      }
      found.told.insert(found.told.begin(), digit);
      reach += std::abs(digit.stride) * (digit.size - 1);
    }
    return found;
  }

  Value* scatter(Builder& b, Value* values) const {
    int64_t trips = digits_ ? 1 : lanes(shape_, reading_);
    for (const Digit& digit : digits_ ? digits_->summed : std::vector<Digit>()) trips *= digit.size;
    const auto term = [&](Builder& at, Value* trip) {
      return digits_ ? by_digits(at, values, {&at, trip}) : by_lane(at, values, {&at, trip});
    };
    if (trips <= kMostUnrolled) {
      Value* sum = term(b, b.integer(0));
      for (int64_t i = 1; i < trips; ++i) sum = b.add(sum, term(b, b.integer(i)));
      return sum;
    }
    const auto add_term = [&](Builder& at, Value* trip, const Values& sum) {
      return Values{at.add(sum[0], term(at, trip))};
    };
    return b
        .loop(b.integer(0), b.integer(trips), b.integer(1),
              {filled(b, tile_.with(values->dtype()), 0)}, add_term)
        ->result();
  }

  Expr coordinate(Builder& b, int64_t dim) const {
    return {&b, lane_indices(b, tile_.shape, dim, DType::I32)};
  }

  // In the shape of the tile that was read. `at` has an index for each reading dimension.
  Value* take(Builder& b, Value* from, Exprs at) const {
    if (from->type.is_scalar()) return b.arrange(from, Ints(tile_.rank(), -1), tile_.shape);
    const auto is_tile = [](const Expr& index) {
      return index.value && index.value->type.is_tile();
    };
    // One lane of each row is picked once, and then spread.
    Shape shape = tile_.shape;
    Ints spread = ascending(tile_.rank());
    for (const int64_t dim : std::ranges::any_of(at, is_tile) ? Ints{} : read_) {
      shape[dim] = Dim(1);
      spread[dim] = -1;
    }
    for (int64_t dim = 0; dim < tile_.rank(); ++dim) {
      if (kept_[dim] >= 0) at[kept_[dim]] = {&b, lane_indices(b, shape, dim, DType::I32)};
    }
    if (std::ranges::none_of(at, is_tile)) {
      shape.clear();
      std::ranges::fill(spread, -1);
    }
    Values operands = mapped(at, [&](const Expr& index) { return index.build(b, DType::I32); });
    operands.insert(operands.begin(), from);
    return b.arrange(b.value(Pick, operands, Type::tile(from->dtype(), shape)), spread,
                     tile_.shape);
  }

  Value* by_lane(Builder& b, Value* values, Expr trip) const {
    Exprs at(shape_.size(), 0);
    for (const int64_t dim : reading_) {
      at[dim] = trip % lanes(shape_, dim);
      trip = trip / lanes(shape_, dim);
    }
    Expr is_read{&b, b.boolean(true)};
    for (const int64_t dim : read_)
      is_read = is_read & equal(Expr{&b, take(b, indices_[dim], at)}, coordinate(b, dim));
    return select(is_read, Expr{&b, take(b, values, at)}, 0).value;
  }

  Value* by_digits(Builder& b, Value* values, Expr trip) const {
    Exprs at = mapped(digits_->first, [](int64_t lane) { return Expr(lane); });
    Expr rest{&b, b.integer(0)};
    for (const int64_t dim : read_) rest = rest * lanes(tile_.shape, dim) + coordinate(b, dim);
    int64_t least = digits_->base;
    for (const Digit& digit : digits_->told)
      least += std::min<int64_t>(digit.stride, 0) * (digit.size - 1);
    rest = rest - least;
    for (const Digit& digit : digits_->summed) {
      at[digit.dim] = at[digit.dim] + trip % digit.size * digit.weight;
      rest = rest - trip % digit.size * digit.stride;
      trip = trip / digit.size;
    }
    const bool is_exact =
        reaches_all() && least == 0 &&
        std::ranges::all_of(digits_->summed, [](const Digit& digit) { return digit.stride == 0; });
    Expr is_read = is_exact ? Expr{&b, b.boolean(true)} : rest >= 0;
    for (const Digit& digit : digits_->told) {
      const Expr steps = rest.apply(is_exact ? Div : FloorDiv, std::abs(digit.stride));
      rest = rest.apply(is_exact ? Rem : Mod, std::abs(digit.stride));
      if (!is_exact) is_read = is_read & (steps < digit.size);
      at[digit.dim] =
          at[digit.dim] + (digit.stride > 0 ? steps : digit.size - 1 - steps) * digit.weight;
    }
    if (!is_exact) is_read = is_read & equal(rest, 0);
    return select(is_read, Expr{&b, take(b, values, at)}, 0).value;
  }

  const Kernel& kernel_;
  Type tile_;
  Values indices_;
  Ints kept_;
  Shape shape_;   // Of the reading tile.
  Ints reading_;  // Its dimensions that are not kept,
  Ints read_;     // and those of the other.
  std::optional<Digits> digits_;
};

}  // namespace

Adjoint put_back(Builder& b, const Kernel& kernel, const Type& tile, const Values& indices,
                 Ints kept, const Adjoint& picked) {
  return Transpose(kernel, tile, indices, std::move(kept), picked.value->type.shape).of(b, picked);
}

}  // namespace tile::gradient
