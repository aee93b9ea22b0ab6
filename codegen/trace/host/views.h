// The tensors of host code. A view is only arithmetic on sizes, strides and an offset. Each
// function here guards what PyTorch would check, and throws Untraceable where PyTorch refuses.
#pragma once

#include "codegen/trace/host/symbol.h"

namespace tile::host {

struct Tensor : Strided {
  HostBuilder* builder;

  Symbols shape() const { return symbols(sizes()); }
  Symbols stride() const { return symbols(strides()); }
  int64_t rank() const { return std::ssize(sizes()); }
  Symbol numel() const { return product(shape()); }
  // In elements, from the buffer's address.
  Symbol start() const { return is_view() ? Symbol(*builder, offset()) : 0; }
  // In bytes. That of an allocation counts as 0.
  Symbol address() const;
  // From its first element to its farthest, if it has any.
  Symbol last_offset() const;

 private:
  Symbols symbols(const Values& values) const;
};

void require(const Symbol& condition);

// Throws Unsupported if there is none.
const TorchDType& dtype_named(std::string_view name);

// As a number from 0.
int64_t wrap_dim(const Symbol& dim, int64_t rank);

Symbols contiguous_strides(const Symbols& sizes);
// Without gaps, in the order that PyTorch's `preserve_format` gives the dimensions.
Symbols dense_strides(const Tensor& x);
bool is_contiguous(const Tensor& x);
Symbols broadcast_shapes(const std::vector<Symbols>& shapes);

// Nothing if the strides allow no such view. One size may be -1.
std::optional<Tensor> view(const Tensor& x, Symbols sizes);
// For a tensor that is known to be contiguous, which spares guards.
Tensor view_contiguous(const Tensor& x, Symbols sizes);
// The same memory, from the same start.
Tensor restride(const Tensor& x, const Symbols& sizes, const Symbols& strides);
Tensor reinterpret(const Tensor& x, const std::string& dtype_name);
Tensor detach(const Tensor& x);
Tensor permute(const Tensor& x, const Symbols& dims);
Tensor unsqueeze(const Tensor& x, const Symbol& dim);
Tensor squeeze(const Tensor& x, const Symbols& dims);
Tensor expand(const Tensor& x, const Symbols& sizes);
Tensor select_index(const Tensor& x, const Symbol& dim, const Symbol& index);
Tensor narrow(const Tensor& x, const Symbol& dim, const Symbol& start, const Symbol& length);
Tensor slice(const Tensor& x, int64_t dim, const std::optional<Symbol>& start,
             const std::optional<Symbol>& stop, const std::optional<Symbol>& step);

}  // namespace tile::host
