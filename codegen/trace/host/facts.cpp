#include "codegen/trace/host/facts.h"

#include <algorithm>
#include <array>

namespace tile::host {
namespace {

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kWideRow = 1 << 15;  // Lanes to spare cost most where a row fills whole SMs.
constexpr auto kSizeClasses =
    std::to_array<int64_t>({16, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 1 << 17});
constexpr int64_t kLargeSize = 1 << 22;

// The size itself, if the config may depend on it.
Symbol for_config(const Symbol& size) {
  const bool is_free = size.builder() && size.builder()->program().generality() > Generality::Exact;
  return is_free ? Symbol(size.hint(), size.dtype()) : size;
}

// The multiple at which this size or stride keeps the rows of every tensor that has it aligned.
int64_t aligning_multiple(const Symbol& x) {
  HostBuilder& builder = *x.builder();
  const Value* wanted = x.value_in(builder);
  int64_t multiple = 1;
  for (const Op* op : builder.program().body->snapshot()) {
    if (op->results.empty() || !is_tensor(op->result())) continue;
    const Strided tensor{op->result()};
    const Values sizes = tensor.sizes();
    const Values strides = tensor.strides();
    for (size_t i = 0; i < sizes.size(); ++i) {
      Value* deciding = builder.hint(strides[i]).as_int() == 1 ? sizes[i] : strides[i];
      if (builder.hint(deciding) != x.hint() || builder.resolve(deciding) != wanted) continue;
      multiple = std::max(multiple, kVectorBytes / tensor.dtype().bytes);
    }
  }
  return multiple;
}

bool may_assume_alignment(const HostBuilder& builder) {
  return builder.program().generality() < Generality::AnyAlignment;
}

}  // namespace

Symbol magnitude(const Symbol& x) { return x >= 0 ? x : apply(OpKind::Neg, {x}); }

DType param_dtype(const Symbol& x) {
  const bool is_narrow =
      x.dtype() == DType::I64 && !x.is_from_number() && magnitude(x) < kNarrowLimit;
  return is_narrow ? DType::I32 : x.dtype();
}

Attributes param_facts(const Symbol& x) {
  Attributes facts;
  if (x.dtype() != DType::I64 || x.is_from_number()) return facts;
  if (x >= 0) facts.set("min", 0);
  if (!x.builder() || !may_assume_alignment(*x.builder())) return facts;
  const int64_t multiple = aligning_multiple(x);
  if (multiple > 1 && x % multiple == 0) facts.set("multiple_of", multiple);
  return facts;
}

Attributes pointer_facts(const Tensor& x) {
  const bool is_aligned = may_assume_alignment(*x.builder) && x.address() % kVectorBytes == 0;
  return {{"align", is_aligned ? kVectorBytes : x.dtype().bytes},
          {"alias", x.buffer()->op->attributes.integer("alias")}};
}

bool is_wide(const Tensor& x) {
  Symbol found = x.last_offset() >= kNarrowLimit;
  for (const Symbol& size : x.shape()) found = found | (size >= kNarrowLimit);
  return static_cast<bool>(found);
}

int64_t size_class(const Symbol& size) {
  for (const int64_t limit : kSizeClasses) {
    if (for_config(size) <= limit) return limit;
  }
  return kLargeSize;
}

int64_t fine_size_class(const Symbol& size) {
  const int64_t limit = size_class(size);
  if (limit < 128 || limit > 16384) return limit;
  const int64_t step = std::max<int64_t>(limit == 128 ? 64 : 128, limit / 16);
  int64_t end = std::max(step, limit / 2);
  while (!(for_config(size) <= end)) end += step;
  return end;
}

int64_t capacity_for(const Symbol& length) {
  Symbol below = -1;
  Symbol bound = kSizeClasses[0];
  while (bound.hint().as_int() < length.hint().as_int()) {
    const auto octave = static_cast<int64_t>(std::bit_floor<uint64_t>(bound.hint().as_int()));
    below = std::exchange(bound, bound + octave / (octave >= kWideRow ? 4 : 2));
  }
  const Symbol is_above = length > below;
  (is_above & (length <= bound)).specialize();
  return bound.hint().as_int();
}

}  // namespace tile::host
