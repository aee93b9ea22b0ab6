#include "codegen/gpu/survey/footprints.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "codegen/analysis/dependence.h"

namespace tile {
namespace {

constexpr int64_t kFar = 67;  // Between neighbouring integers that are data.
constexpr int64_t kUnknownStride = 4096;
constexpr size_t kMostCompared = 32;

double real(int64_t number) { return static_cast<double>(number); }

// The lane that is compared with the first.
int64_t further_lane(const Dim& dim) { return std::min<int64_t>(dim.size - 1, 4); }

}  // namespace

double Footprint::pieces(std::vector<Run> runs, double size) const {
  for (Run& run : runs) run.step = std::abs(run.step);
  std::ranges::sort(runs, {}, &Run::step);
  double span = real(element);
  double spans = 1;
  for (const auto& [lanes, step] : runs) {
    if (step <= std::max(span, size)) {
      span += (lanes - 1) * step;
    } else {
      spans *= lanes;
    }
  }
  // A span that fills no piece may still cross into the next, unless all are aligned.
  const auto is_aligned = [&](double bytes) { return std::fmod(bytes, std::min(span, size)) == 0; };
  const bool stays = is_aligned(first) && std::ranges::all_of(runs, [&](const Run& run) {
                       return run.step <= std::max(span, size) || is_aligned(run.step);
                     });
  return spans * (stays ? std::ceil(span / size) : 1 + (span - real(element)) / size);
}

double Footprint::overlap(const Footprint& other, const Shape& shape) const {
  if (steps != other.steps) return 0;
  Ints dims = ascending(std::ssize(steps));
  std::ranges::sort(dims, std::greater{}, [&](int64_t dim) { return std::abs(steps[dim]); });
  double apart = first - other.first;
  double share = 1;
  for (const int64_t dim : dims) {
    const double lanes = steps[dim] == 0 ? 0 : std::round(apart / steps[dim]);
    apart -= lanes * steps[dim];
    share *= std::max(1 - std::abs(lanes) / real(shape[dim].size), 0.0);
  }
  constexpr double kSectorBytes = 32;
  return std::abs(apart) < kSectorBytes ? share : 0;
}

Footprints::Footprints(const Function& function)
    : middle_block_(Guesses().of(grid_of(function)->operand(0)).value_or(0) * 618 / 1000),
      guesses_([this](const Value* value) -> std::optional<int64_t> {
        if (!value->op && definer_of(value)->is(OpKind::Grid)) return middle_block_;
        const bool is_data = value->op && is_access(value->op) && is_int(value->dtype());
        if (!is_data || value->op->attributes.has("guess")) return std::nullopt;
        return kUnknownStride * ++data_;
      }) {
  std::vector<const Op*> loads;
  for (Op* op : find_all(*function.body, is_access)) {
    Footprint& own = footprints_[op] = locate(op);
    if (!op->is(OpKind::Load, OpKind::Gather)) continue;
    const Shape& shape = op->result()->type.shape;
    for (const Op* other : loads) {
      if (other->parent == op->parent && other->result()->type.shape == shape &&
          TensorOp(other->operand(0)).pointer() == TensorOp(op->operand(0)).pointer()) {
        own.cached = std::max(own.cached, own.overlap(of(other), shape));
      }
    }
    // So that a long formula takes no quadratic time.
    if (loads.size() == kMostCompared) loads.erase(loads.begin());
    loads.push_back(op);
  }
}

Footprint Footprints::locate(Op* access) {
  const TensorOp tensor(access->operand(0));
  const BoxAccess box{access};
  const bool is_box = is_box_access(access);
  const Shape& shape = (is_box ? box.value() : IndexedAccess{access}.value())->type.shape;
  Footprint made{.element = bytes_of(tensor.dtype()), .steps = std::vector<double>(shape.size())};
  for (int along = 0; along < tensor.rank(); ++along) {
    const double stride =
        real(guesses_.of(tensor.stride(along)).value_or(kUnknownStride)) * real(made.element);
    const Value* index = is_box ? box.origin(along) : IndexedAccess{access}.index(along);
    const double size = real(guesses_.of(tensor.size(along)).value_or(INT32_MAX));
    const double first = real(at(index, 0).as_int());
    made.first += first * stride;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const double lanes = real(std::max<int64_t>(further_lane(shape[dim]), 1));
      // However far apart they seem, all lanes lie inside the tensor.
      const double most = std::max(size / real(shape[dim].size), 1.0);
      const double step =
          std::clamp((real(at(index, 1 + dim).as_int()) - first) / lanes, -most, most);
      made.steps[dim] += (is_box && box.dims()[dim] == along ? 1 : step) * stride;
    }
  }
  return made;
}

Scalar Footprints::at(const Value* value, size_t sample) {
  return sampled(value)[value->type.shape.empty() ? 0 : sample];
}

const Footprints::Samples& Footprints::sampled(const Value* value) {
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  Samples made = sample(value);
  return known_[value] = std::move(made);
}

Footprints::Samples Footprints::sample(const Value* value) {
  const Shape& shape = value->type.shape;
  const Op* op = definer_of(value);
  if (shape.empty() && is_int(value->dtype()))
    return {Scalar::of_int(guesses_.of(value).value_or(kUnknownStride))};
  Samples made(1 + shape.size());
  const int64_t own = op->is(OpKind::Load, OpKind::Gather) ? 256 * (data_++ % 64) : 0;
  for (size_t i = 0; i < made.size(); ++i) {
    const int64_t lane = i == 0 ? 0 : further_lane(shape[i - 1]);
    if (op->is(OpKind::Constant)) {
      made[i] = value_of(op);
    } else if (op->is(OpKind::Iota)) {
      made[i] = convert({lane}, DType::I64, value->dtype());
    } else if (op->is(OpKind::Arrange)) {
      made[i] = at(op->operand(0), i == 0 ? 0 : 1 + op->attributes.ints("dims")[i - 1]);
    } else if (op->is(OpKind::Mask, OpKind::Convert, OpKind::Pin)) {
      made[i] = at(op->operand(0), i);
    } else if (is_elementwise(op->kind)) {
      std::array<Scalar, 3> operands;
      for (size_t k = 0; k < op->operands.size(); ++k) operands.at(k) = at(op->operand(k), i);
      made[i] = evaluate(op->kind, op->operands.back()->dtype(), value->dtype(),
                         std::span(operands).first(op->operands.size()));
    } else {
      const int64_t far = kFar * (lane * static_cast<int64_t>(i * i * i) + own);
      made[i] = convert({is_int(value->dtype()) ? far : 1}, DType::I64, value->dtype());
    }
  }
  return made;
}

}  // namespace tile
