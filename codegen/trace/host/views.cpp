#include "codegen/trace/host/views.h"

#include <algorithm>
#include <ranges>

namespace tile::host {
namespace {

struct Dimension {
  Symbol size;
  Symbol stride;
};
using Dimensions = std::vector<Dimension>;

void require_that(bool condition) {
  if (!condition) throw Untraceable("PyTorch refuses these arguments");
}

Symbol integer(const Symbol& x) {
  require_that(x.dtype() == DType::I64);
  return x;
}

// A negative index counts from the end.
Symbol from_start(const Symbol& index, const Symbol& size) {
  return integer(index) < 0 ? index + size : index;
}

Dimensions zip(const Symbols& sizes, const Symbols& strides) {
  Dimensions dimensions;
  for (size_t i = 0; i < sizes.size(); ++i) dimensions.push_back({sizes[i], strides[i]});
  return dimensions;
}

Dimensions dimensions_of(const Tensor& x) {
  const Symbols sizes = x.shape();
  return zip(sizes, x.stride());
}

Tensor viewed(const Tensor& x, const Dimensions& dimensions, const Symbol& skip = 0) {
  HostBuilder& builder = *x.builder;
  Values operands{x.buffer(), (x.start() + skip).value_in(builder)};
  for (const Dimension& each : dimensions) operands.push_back(each.size.value_in(builder));
  for (const Dimension& each : dimensions) operands.push_back(each.stride.value_in(builder));
  Value* made = builder.steps().value(OpKind::View, std::move(operands), x.value->type,
                                      {{"dtype", std::string(x.dtype().name)}});
  if (x.is_detached()) made->op->attributes.set("detached", 1);
  made->name = x.value->name;
  return {{made}, &builder};
}

// Strides that walk `old` in the shape `sizes`, if there are any. It guards all that success needs,
// and with `is_exact` also how the sizes are dealt out to the runs of contiguous dimensions.
std::optional<Symbols> regroup(Dimensions old, Symbols sizes, bool is_exact) {
  if (old.empty()) old = {{1, 1}};
  const auto holds = [&](const Symbol& test) {
    return (is_exact ? test.specialize() : test.hint()).bits != 0;
  };
  Symbols strides;
  Dimension run{1, old.back().stride};
  for (size_t i = old.size(); i-- > 0;) {
    run.size = run.size * old[i].size;
    if (i > 0 && old[i - 1].stride == run.size * run.stride) continue;
    Symbol taken = 1;
    for (; !sizes.empty() && (i == 0 || holds(taken < run.size)); sizes.pop_back()) {
      strides.insert(strides.begin(), taken * run.stride);
      taken = taken * sizes.back();
    }
    if (!(taken == run.size)) return std::nullopt;
    if (i > 0) run = {1, old[i - 1].stride};
  }
  return strides;
}

// Sizes 0 and 1 are told apart only when the view does not exist without that.
std::optional<Symbols> view_strides(const Tensor& x, const Symbols& sizes) {
  Dimensions old = dimensions_of(x);
  Symbols strides(sizes.size());
  size_t first = 0;
  size_t last = sizes.size();
  for (; !old.empty() && last > 0 && are_identical(old.back().size, sizes[last - 1]);
       old.pop_back()) {
    strides[--last] = old.back().stride;
  }
  for (; !old.empty() && first < last && are_identical(old[0].size, sizes[first]);
       old.erase(old.begin())) {
    strides[first++] = old[0].stride;
  }
  const Symbols middle(&sizes.data()[first], &sizes.data()[last]);
  std::erase_if(old, [](const Dimension& each) { return are_identical(each.size, 1); });
  auto found = regroup(old, middle, false);
  if (!found && x.numel() == 0) return contiguous_strides(sizes);
  if (!found) {
    std::erase_if(old, [](const Dimension& each) { return !(each.size != 1); });
    found = regroup(old, middle, true);
  }
  if (!found) return std::nullopt;
  std::ranges::copy(*found, strides.begin() + static_cast<int64_t>(first));
  return strides;
}

Symbols without_open_size(const Tensor& x, Symbols sizes) {
  Symbols known;
  Symbol* open = nullptr;
  for (Symbol& size : sizes) {
    if (integer(size) < 0) {
      require_that(!std::exchange(open, &size));
    } else {
      known.push_back(size);
    }
  }
  if (open) {
    require(*open == -1);
    const Symbol elements = x.numel();
    *open = floor_div(elements, product(known));
  }
  const Symbol wanted = product(sizes);
  require(wanted == x.numel());
  return sizes;
}

}  // namespace

Symbols Tensor::symbols(const Values& values) const {
  return mapped(values, [&](Value* each) { return Symbol(*builder, each); });
}

Symbol Tensor::address() const {
  const Symbol base = buffer_address() ? Symbol(*builder, buffer_address()) : 0;
  return base + start() * dtype().bytes;
}

Symbol Tensor::last_offset() const {
  Symbol sum = 0;
  for (const auto& [size, stride] : dimensions_of(*this)) sum = sum + (size - 1) * stride;
  return sum;
}

void require(const Symbol& condition) { require_that(static_cast<bool>(condition)); }

int64_t wrap_dim(const Symbol& dim, int64_t rank) {
  const int64_t number = integer(dim).specialize().as_int();
  rank = std::max<int64_t>(rank, 1);
  require_that(number >= -rank && number < rank);
  return (number + rank) % rank;
}

Symbols contiguous_strides(const Symbols& sizes) {
  Symbols strides(sizes.size(), 1);
  for (size_t i = 0; i < sizes.size(); ++i) {
    for (size_t j = i + 1; j < sizes.size(); ++j) strides[i] = strides[i] * maximum(sizes[j], 1);
  }
  return strides;
}

Symbols dense_strides(const Tensor& x) {
  const Dimensions dimensions = dimensions_of(x);
  Ints order = numbers_below(x.rank());
  std::ranges::reverse(order);  // Fastest first.
  for (size_t start = 1; start < order.size(); ++start) {
    size_t place = start;
    for (size_t other = start; other-- > 0;) {
      const Dimension& a = dimensions[order[other]];
      const Dimension& b = dimensions[order[place]];
      if (a.stride == 0 || b.stride == 0) continue;
      if (a.stride < b.stride) break;
      if (a.stride > b.stride || a.size > b.size) {
        std::swap(order[other], order[std::exchange(place, other)]);
      }
    }
  }
  std::ranges::reverse(order);
  const Symbols dense =
      contiguous_strides(mapped(order, [&](int64_t dim) { return dimensions[dim].size; }));
  Symbols strides(order.size());
  for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = dense[i];
  return strides;
}

bool is_contiguous(const Tensor& x) {
  Symbol holds({1}, DType::Bool);
  Symbol expected = 1;
  const Dimensions dimensions = dimensions_of(x);
  for (const auto& [size, stride] : dimensions | std::views::reverse) {
    const Symbol is_unit = size == 1;
    holds = holds & (is_unit | (stride == expected));
    expected = expected * size;
  }
  return static_cast<bool>(holds | (expected == 0));
}

Symbols broadcast_shapes(const std::vector<Symbols>& shapes) {
  Symbols result;
  for (const Symbols& shape : shapes) {
    const int64_t added = std::max<int64_t>(std::ssize(shape) - std::ssize(result), 0);
    result.insert(result.begin(), shape.begin(), shape.begin() + added);
    auto size = result.end() - std::ssize(shape);
    for (const Symbol& other : shape) {
      if (!(*size == integer(other)) && other != 1) {
        require(*size == 1);
        *size = other;
      }
      ++size;
    }
  }
  return result;
}

std::optional<Tensor> view(const Tensor& x, Symbols sizes) {
  sizes = without_open_size(x, std::move(sizes));
  const auto strides = view_strides(x, sizes);
  return strides ? std::optional(viewed(x, zip(sizes, *strides))) : std::nullopt;
}

Tensor view_contiguous(const Tensor& x, Symbols sizes) {
  sizes = without_open_size(x, std::move(sizes));
  return viewed(x, zip(sizes, contiguous_strides(sizes)));
}

const TorchDType& dtype_named(std::string_view name) {
  if (const TorchDType* found = find_torch_dtype(name)) return *found;
  throw Unsupported(cat("Tensors of torch.", name, " are not supported."));
}

Tensor restride(const Tensor& x, const Symbols& sizes, const Symbols& strides) {
  return viewed(x, zip(sizes, strides));
}

Tensor reinterpret(const Tensor& x, const std::string& dtype_name) {
  const TorchDType& dtype = dtype_named(dtype_name);
  require_that(dtype.bytes == x.dtype().bytes);
  const Tensor made = viewed(x, dimensions_of(x));
  made.value->type.dtype = dtype.stored;
  made.value->op->attributes.set("dtype", dtype_name);
  return made;
}

Tensor detach(const Tensor& x) {
  const Tensor made = viewed(x, dimensions_of(x));
  made.value->op->attributes.set("detached", 1);
  return made;
}

Tensor permute(const Tensor& x, const Symbols& dims) {
  const Dimensions old = dimensions_of(x);
  const Ints order = mapped(dims, [&](const Symbol& dim) { return wrap_dim(dim, x.rank()); });
  require_that(std::ranges::is_permutation(order, numbers_below(x.rank())));
  return viewed(x, mapped(order, [&](int64_t dim) { return old[dim]; }));
}

Tensor unsqueeze(const Tensor& x, const Symbol& dim) {
  Dimensions dimensions = dimensions_of(x);
  const auto place = dimensions.begin() + wrap_dim(dim, x.rank() + 1);
  dimensions.insert(place, {1, place == dimensions.end() ? 1 : place->size * place->stride});
  return viewed(x, dimensions);
}

Tensor squeeze(const Tensor& x, const Symbols& dims) {
  const Ints chosen = mapped(dims, [&](const Symbol& dim) { return wrap_dim(dim, x.rank()); });
  Dimensions kept;
  int64_t dim = 0;
  for (const Dimension& each : dimensions_of(x)) {
    if (!contains(chosen, dim++) || each.size != 1) kept.push_back(each);
  }
  return viewed(x, kept);
}

Tensor expand(const Tensor& x, const Symbols& sizes) {
  const int64_t added = std::ssize(sizes) - x.rank();
  require_that(added >= 0);
  Dimensions dimensions;
  for (const Symbol& size : sizes | std::views::take(added)) {
    require(integer(size) >= 0);
    dimensions.push_back({size, 0});
  }
  for (const Dimension& old : dimensions_of(x)) {
    const Symbol wanted = integer(sizes[dimensions.size()]);
    const bool stays = wanted == old.size || wanted == -1;
    require_that(stays || (old.size == 1 && wanted >= 0));
    dimensions.push_back(stays ? old : Dimension{wanted, 0});
  }
  return viewed(x, dimensions);
}

Tensor select_index(const Tensor& x, const Symbol& dim, const Symbol& index) {
  require_that(x.rank() > 0);
  Dimensions dimensions = dimensions_of(x);
  const auto place = dimensions.begin() + wrap_dim(dim, x.rank());
  const Symbol position = from_start(index, place->size);
  require_that(position >= 0 && position < place->size);
  const Symbol skip = position * place->stride;
  dimensions.erase(place);
  return viewed(x, dimensions, skip);
}

Tensor narrow(const Tensor& x, const Symbol& dim, const Symbol& start, const Symbol& length) {
  require_that(x.rank() > 0);
  const int64_t along = wrap_dim(dim, x.rank());
  const Symbol size = x.shape()[along];
  const Symbol first = from_start(start, size);
  require_that(first >= 0 && integer(length) >= 0 && first + length <= size);
  return slice(x, along, first, first + length, std::nullopt);
}

Tensor slice(const Tensor& x, int64_t dim, const std::optional<Symbol>& start,
             const std::optional<Symbol>& stop, const std::optional<Symbol>& step) {
  Dimensions dimensions = dimensions_of(x);
  const Dimension old = dimensions.at(dim);
  const auto clip = [&](const Symbol& given) {
    const Symbol bound = from_start(given, old.size);
    return bound < 0 ? 0 : bound > old.size ? old.size : bound;
  };
  const Symbol first = start ? clip(*start) : 0;
  const Symbol last = stop ? clip(*stop) : old.size;
  const int64_t every = step ? integer(*step).specialize().as_int() : 1;
  require_that(every > 0);
  dimensions[dim] = {first <= last ? floor_div(last - first + (every - 1), every) : 0,
                     old.stride * every};
  return viewed(x, dimensions, first * old.stride);
}

}  // namespace tile::host
