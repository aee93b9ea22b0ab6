// No rule knows a reshape from a slice or a step of a sort. The indices are evaluated for every
// lane, and that table says which step in the source goes with each step in the result. For
//
//   %groups = pick %row, 128 * i + j : f32[32,128]        of f32[4096](r8*1 t128*1 r4*8)
//
// one step along i is 128 along the row, so the row's digits regroup as (t8*16 r4*8, r8*1 t16*1).
// The table then shows that each thread needs only its own registers. Where it needs those of
// another thread of its warp, it shuffles.
#include "codegen/gpu/layout/moves.h"

#include <algorithm>
#include <map>

#include "codegen/analysis/constant_lanes.h"
#include "codegen/gpu/layout/layouts.h"

namespace tile {
namespace {

// What the barrier of a move through shared memory costs, in accesses or shuffles.
constexpr int64_t kBarrierCost = 16;
constexpr int64_t kSelectsPerShuffle = 4;

// The parts of the numbers of a register and a thread that some digits decide.
struct Holder {
  int64_t index = 0;
  int64_t thread = 0;
};

std::vector<Holder> holders_along(const std::vector<Digit>& digits) {
  std::vector<Holder> holders(1);
  for (const Digit& digit : digits) {
    for (size_t i = 0, below = holders.size(); i < below * (digit.size - 1); ++i) {
      Holder next = holders[i];
      (digit.owner == Owner::Register ? next.index : next.thread) += digit.stride;
      holders.push_back(next);
    }
  }
  return holders;
}

// For each register or thread, its part of a lane's position in row-major order.
Ints positions(const Layout& layout, const Shape& shape, Owner owner, int64_t count) {
  Ints found(count);
  Ints lanes = row_major_strides(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    for (const Digit& digit : layout.dims[dim]) {
      for (int64_t id = 0; digit.owner == owner && id < count; ++id)
        found[id] += id / digit.stride % digit.size * lanes[dim];
      lanes[dim] *= digit.size;
    }
  }
  return found;
}

// The first of the threads that hold the same elements.
int64_t first_copy(const Layout& layout, int64_t thread) {
  int64_t first = 0;
  for (const auto& digits : layout.dims) {
    for (const Digit& digit : digits) {
      if (digit.owner == Owner::Thread) first += thread / digit.stride % digit.size * digit.stride;
    }
  }
  return first;
}

// Each of `registers`, with every value of the digits that registers have of one more dimension.
Ints with_any_of(Ints registers, const std::vector<Digit>& digits) {
  for (const Digit& digit : digits) {
    if (digit.owner != Owner::Register) continue;
    for (size_t i = 0, below = registers.size(); i < below * (digit.size - 1); ++i)
      registers.push_back(registers[i] + digit.stride);
  }
  return registers;
}

}  // namespace

std::optional<Move> Move::of(const Op* op, int64_t threads, int64_t warp_size) {
  const Type& source = op->operand(0)->type;
  const int64_t most = std::max(source.elements(), op->result()->type.elements());
  if (!source.is_tile() || most > kMostUnrolled * threads) return std::nullopt;
  return Move(op, threads, warp_size);
}

Move::Move(const Op* op, int64_t threads, int64_t warp_size)
    : source_(op->operand(0)->type),
      result_(op->result()->type),
      threads_(threads),
      warp_size_(warp_size) {
  const Ints strides = row_major_strides(source_.shape);
  for (int dim = 0; dim < source_.rank(); ++dim) {
    const auto own = [&](int64_t lane) { return lane / strides[dim] % source_.size(dim); };
    indices_.push_back(op->is(OpKind::Pick) ? constant_lanes(op->operand(1 + dim), result_.shape)
                                            : mapped(ascending(result_.elements()), own));
  }
  if (source_.shape != result_.shape) pair_steps();
}

bool Move::is_inside(int64_t lane) const {
  for (int dim = 0; dim < source_.rank(); ++dim) {
    const std::optional<Ints>& index = indices_[dim];
    if (index && ((*index)[lane] < 0 || (*index)[lane] >= source_.size(dim))) return false;
  }
  return true;
}

// From the first lane that takes anything. A wrong guess here costs only speed.
void Move::pair_steps() {
  int64_t first = 0;
  while (first < result_.elements() && !is_inside(first)) ++first;
  if (first == result_.elements()) return;
  const Ints strides = row_major_strides(result_.shape);
  for (int dim = 0; dim < result_.rank(); ++dim) {
    const int64_t room = result_.size(dim) - first / strides[dim] % result_.size(dim);
    for (int64_t lanes = 1; lanes < room; ++lanes) {
      const int64_t lane = first + lanes * strides[dim];
      std::vector<LaneStep> moved;
      for (int from = 0; from < source_.rank(); ++from) {
        const std::optional<Ints>& index = indices_[from];
        const int64_t distance = index ? std::abs((*index)[lane] - (*index)[first]) : 0;
        if (distance > 0) moved.push_back({from, distance});
      }
      if (moved.size() == 1 && is_inside(lane)) steps_.emplace_back(LaneStep{dim, lanes}, moved[0]);
    }
  }
}

std::optional<Shuffles> Move::shuffles(const Layout& source, const Layout& result) const {
  const int64_t count = count_owned(result, Owner::Register);
  const int64_t given = count_owned(source, Owner::Register);
  if (std::max(count, given) > kMostUnrolled) return std::nullopt;
  bool follows_data = false;
  for (int dim = 0; dim < source_.rank(); ++dim) {
    if (indices_[dim]) continue;
    if (warps_along(source, dim, warp_size_) > 1) return std::nullopt;
    follows_data |= count_owned(source.dims[dim], Owner::Thread) > 1;
  }
  const auto holders = mapped(source.dims, holders_along);
  const Ints of_threads = positions(result, result_.shape, Owner::Thread, threads_);
  const Ints own = mapped(ascending(threads_), [&](int64_t id) { return first_copy(source, id); });

  Shuffles found;
  std::vector<Ints> sources;
  std::map<Ints, int64_t> leaders;
  int64_t selects = 0;
  int64_t cost = 0;
  for (const int64_t position : positions(result, result_.shape, Owner::Register, count)) {
    Ints registers;
    Ints choices(threads_, Shuffles::kNone);
    std::optional<int64_t> partner;
    for (int64_t thread = 0; thread < threads_; ++thread) {
      const int64_t lane = position + of_threads[thread];
      if (!is_inside(lane)) continue;
      Holder holder;
      for (int dim = 0; dim < source_.rank(); ++dim) {
        const Holder& part = holders[dim][indices_[dim] ? (*indices_[dim])[lane] : 0];
        holder = {holder.index + part.index, holder.thread + part.thread};
      }
      const int64_t apart = holder.thread ^ own[thread];
      if (apart >= warp_size_) return std::nullopt;
      partner = partner.value_or(apart) == apart && !follows_data ? apart : Shuffles::kComputed;
      if (!contains(registers, holder.index)) registers.push_back(holder.index);
      choices[thread] =
          (std::ranges::find(registers, holder.index) - registers.begin()) * warp_size_ + apart;
    }
    for (int dim = 0; dim < source_.rank(); ++dim) {
      if (!indices_[dim]) registers = with_any_of(registers, source.dims[dim]);
    }
    const int64_t number = std::ssize(sources);
    found.leaders.push_back(has_data() ? number
                                       : leaders.try_emplace(choices, number).first->second);
    found.partners.push_back(partner.value_or(0));
    selects += std::max<int64_t>(std::ssize(registers) - 1, 0);
    cost += found.partners.back() == 0 ? 0 : std::ssize(registers);
    if (cost + selects / kSelectsPerShuffle > given + count + kBarrierCost) return std::nullopt;
    sources.push_back(registers.empty() ? Ints{0} : registers);
  }
  const size_t most = std::ranges::max(mapped(sources, &Ints::size));
  for (Ints& registers : sources) {
    registers.resize(most, Shuffles::kNone);
    found.sources.insert(found.sources.end(), registers.begin(), registers.end());
  }
  return found;
}

Layout Move::follow(const Layout& given, bool is_source) const {
  const Type& other = is_source ? result_ : source_;
  const auto image = [&](LaneStep step) -> std::optional<LaneStep> {
    for (const auto& [in_result, in_source] : steps_) {
      if ((is_source ? in_source : in_result) == step) return is_source ? in_result : in_source;
    }
    return std::nullopt;
  };
  if (!other.is_tile()) return {};
  Layout layout = source_.shape == result_.shape
                      ? given
                      : regrouped(given, other.shape, image, is_source ? warp_size_ : 0);
  const int64_t room = std::max(kMostParts * count_owned(given, Owner::Register),
                                2 * ceil_div(other.elements(), threads_));
  const bool serves = count_owned(layout, Owner::Register) <= room &&
                      (is_source ? shuffles(given, layout) : shuffles(layout, given));
  return serves ? layout : Layout{};
}

Layout Move::result_layout(const Layout& source) const { return follow(source, true); }
Layout Move::source_layout(const Layout& result) const { return follow(result, false); }

bool Move::stays_inside() const {
  return !has_data() && std::ranges::all_of(ascending(result_.elements()),
                                            std::bind_front(&Move::is_inside, this));
}

std::pair<Ints, Ints> Move::box() const {
  Ints origins;
  Ints sizes;
  for (int dim = 0; dim < source_.rank(); ++dim) {
    const int64_t last = source_.size(dim) - 1;
    const auto [least, most] = std::ranges::minmax(indices_[dim].value_or(Ints{0, last}));
    origins.push_back(std::clamp<int64_t>(least, 0, last));
    sizes.push_back(std::clamp<int64_t>(most, 0, last) - origins.back() + 1);
  }
  return {origins, sizes};
}

std::vector<LaneStep> Move::fixed_digits() const {
  std::vector<LaneStep> fixed;
  for (int dim = 0; dim < source_.rank(); ++dim) {
    const std::optional<Ints>& index = indices_[dim];
    if (!index) continue;
    int64_t varying = 0;
    for (const int64_t at : *index) varying |= at ^ index->front();
    for (int64_t bit = 1; bit < power_of_two_in(source_.size(dim)); bit *= 2) {
      if ((varying & bit) == 0) fixed.push_back({dim, bit});
    }
  }
  return fixed;
}

}  // namespace tile
