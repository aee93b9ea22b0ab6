// The user's operations, with PyTorch's meaning. Each emits IR at the tracer's current point, and
// throws UserError for operands that it does not take. A `dim` may count from the end.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "codegen/trace/device/tracer.h"

namespace tile::trace {

// ---- shapes.cpp ----

// `dim`, counted from the front.
int64_t wrap_dim(int64_t dim, int64_t rank);
// The same axis, or two whose sizes are known to be equal.
bool lines_up(const Tracer& tracer, Dim a, Dim b);
// Helion pads each `:` to a power of two, so its kernels make their accumulators that long.
bool is_rounded_up(const Tracer& tracer, Dim wide, Dim slice);
// Where a tile axis meets a `:` axis of its size, the result has the tile's, and so its mask. Where
// a slice meets a new value that is as long as the next power of two, it has the slice's.
Shape broadcast_shapes(const Tracer& tracer, const Shape& a, const Shape& b);
Shape common_shape(const Tracer& tracer, const Operands& operands);
Operand broadcast_to(Tracer& tracer, Operand x, const Shape& shape);
Operand permute(Tracer& tracer, Operand x, const Ints& dims);
Operand unsqueeze(Tracer& tracer, Operand x, int64_t dim);
// Drops those of `dims` that have size 1.
Operand squeeze(Tracer& tracer, Operand x, const Ints& dims);
Operand full(Tracer& tracer, const Shape& shape, Operand fill, DType dtype);
// 0, 1, 2... in the index dtype.
Operand iota(Tracer& tracer, Dim dim);
// `x` with `fill` in the padding lanes of `dim`.
Value* fill_padding(Tracer& tracer, Value* x, int64_t dim, Scalar fill);

// ---- line_up.cpp ----

// An operand of a lower rank gets the dimensions that put it at its own tile axes.
Operands line_up(Tracer& tracer, Operands operands);
// `x` in the shape of a subscript that it is assigned to.
Operand fit_to(Tracer& tracer, Operand x, const Shape& shape);

// ---- reshape.cpp ----

// The result keeps the masks. Where it cannot, the launch fails if there is padding.
Operand reshape(Tracer& tracer, Operand x, const Shape& wanted);
// The axis that a size of -1 stands for beside `others`.
Dim remaining_axis(Tracer& tracer, const Shape& whole, const Shape& others);

// ---- movement.cpp ----

// The constant length of a dimension, which `op` needs to be free of padding.
int64_t length_along(Tracer& tracer, Operand x, int64_t dim, std::string_view op);
// As Tensor.narrow, with nothing checked and `dim` counted from the front.
Operand window(Tracer& tracer, Operand x, int64_t dim, int64_t start, int64_t length);
// As torch.cat, but the other dimensions broadcast.
Operand concatenate(Tracer& tracer, const Operands& parts, int64_t dim);
Operand gather(Tracer& tracer, Operand x, int64_t dim, Operand index, bool checks_bounds);
// 0, 1, 2... with the axis and the padding that `x` has along `dim`, counted from the front.
Operand positions_along(Tracer& tracer, Operand x, int64_t dim);
// How many of those are live. `op` needs them to be the first ones.
Operand count_along(Tracer& tracer, Operand x, int64_t dim, std::string_view op);
// As `x[:, :, i, j]` in PyTorch, where `dim` is 2, with nothing checked.
Operand take(Tracer& tracer, Operand x, int64_t dim, const Operands& positions);
Operands broadcast_together(Tracer& tracer, const Operands& operands);

// ---- scans.cpp ----

using Combine = std::function<Operands(const Operands& left, const Operands& right)>;

Operands scan(Tracer& tracer, const Combine& combine, const Operands& inputs, int64_t dim,
              bool reverse);
// `name` is add or mul.
Operand cumulate(Tracer& tracer, const std::string& name, Operand x, int64_t dim, bool reverse);
// As hl.reduce.
Operands fold(Tracer& tracer, const Combine& combine, const Operands& inputs,
              std::optional<int64_t> dim, const Operands& fills, bool keepdim);
// The values and their old positions. It is stable, and padding goes last. With `first`, only that
// many lanes of them will be used.
std::pair<Operand, Operand> sort(Tracer& tracer, Operand x, int64_t dim, bool descending,
                                 std::optional<int64_t> first);

// ---- random.cpp ----

// Four i32 words for each lane of `counter`.
Operands random_words(Tracer& tracer, Operand seed, Operand counter);
// An f32 in [0, 1).
Operand uniform(Tracer& tracer, Operand word);

// ---- assert_print_asm.cpp; the first two skip padding ----

void assert_all(Tracer& tracer, Operand condition, std::string message);
void print_lanes(Tracer& tracer, std::string prefix, const Operands& values);
Operands inline_asm(Tracer& tracer, std::string text, std::string constraints, const Operands& args,
                    const std::vector<DType>& dtypes, bool is_pure, int64_t pack);

// ---- pointwise.cpp ----

// The op of this name in the tables of ir/pointwise.cpp. Weak operands alone give a weak result.
Operand pointwise(Tracer& tracer, std::string_view name, const Operands& given);
Operand where(Tracer& tracer, Operand condition, Operand a, Operand b);
Operand cast(Tracer& tracer, Operand x, DType dtype);
Operand bitcast(Tracer& tracer, Operand x, DType dtype);
// As Tensor.item: the weak scalar of a tensor with one element.
Operand item(Tracer& tracer, Operand x);

// ---- reductions.cpp ----

// sum, prod, mean, amax, amin, any, all, logsumexp, argmax or argmin. No `dims` means all.
// max and min are amax and amin, but the first of equal lanes gets all the gradient.
Operand reduce(Tracer& tracer, std::string_view name, Operand x, const Ints& dims, bool keepdim);
// The variance, or with `root` the standard deviation.
Operand variance(Tracer& tracer, Operand x, const Ints& dims, bool keepdim, double correction,
                 bool root);
Operand softmax(Tracer& tracer, Operand x, int64_t dim, bool log);

// ---- dot.cpp ----

// As hl.dot. `acc` broadcasts to the product.
Operand dot(Tracer& tracer, Operand a, Operand b, std::optional<Operand> acc,
            std::optional<DType> out_dtype);
// As torch.matmul.
Operand matmul(Tracer& tracer, Operand a, Operand b, std::optional<DType> out_dtype);

// ---- memory.cpp ----

// One entry of a host tensor's subscript.
struct Index {
  // All but the first keep their axes apart from those of their neighbours.
  enum class Kind : uint8_t {
    Plain,    // A number or an index tensor.
    Range,    // A tile, or a slice that is known to lie inside the tensor.
    Slice,    // Its lanes outside the tensor are masked off.
    Address,  // In bytes, for a dimension of stride 1 whose pointer is null.
  };

  std::optional<Operand> value;  // Empty for `None`.
  Kind kind = Kind::Plain;
  bool may_broadcast = false;  // A load along a size of 1 takes every position as 0.
};

using Subscript = std::vector<Index>;

Operand load(Tracer& tracer, Operand tensor, const Subscript& subscript,
             std::optional<Operand> mask);
void store(Tracer& tracer, Operand tensor, const Subscript& subscript, Operand value,
           std::optional<Operand> mask);
// Only cas has an `expected` value.
Operand atomic(Tracer& tracer, Operand tensor, const Subscript& subscript, Operand value,
               const std::string& combine, const std::string& order,
               std::optional<Operand> expected);

// ---- distance.cpp ----

// Either the size of `dim`, or `constant` plus a multiple of each param in `terms`.
struct Distance {
  std::optional<Dim> dim;
  int64_t constant = 0;
  std::vector<std::pair<Operand, int64_t>> terms;
};

// `end - begin`, if it has one of those forms: the length of the slice `begin:end`.
std::optional<Distance> distance(Tracer& tracer, Operand begin, Operand end);

}  // namespace tile::trace
