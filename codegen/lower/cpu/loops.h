// Loops over the lanes of a tile, and the ops that have loops of their own.
#pragma once

#include "codegen/lower/cpu/evaluator.h"

namespace tile::cpu {

// One loop for each extent but that of `skipped`, whose coordinate is 0.
void for_each_row(Builder& b, const Values& extents, int skipped,
                  const std::function<void(Builder&, const Values& at)>& body);

// The first `extent` of the `size` lanes along `dim`, at these other coordinates.
struct Row {
  Values at;
  int dim;
  int64_t size;
  Value* extent;
};

// `active` says which lanes of the point are within the extent.
using Visit = std::function<void(Evaluator&, const Point&, Value* active)>;

// Walks a row in vectors: without masks for as long as no bound is near, then with them.
void sweep(const Frame& frame, Builder& b, const Row& row, const Visit& visit);

// Folds a row of the tile into a scalar.
Value* fold_row(const Frame& frame, Builder& b, const Row& row, const Value* tile, OpKind combine);

// Sweeps every row along `dim`. With a `dim` of -1, visits single lanes.
void for_each_point(const Frame& frame, Builder& b, const Shape& shape, const Values& extents,
                    int dim, const Visit& visit);

// Writes these lanes of the tile to an array.
void copy_tile(const Frame& frame, Builder& b, const Value* tile, const Values& extents,
               const View& to);

// Each leaves its result in `out`. A reduction to a scalar returns it instead.
Value* lower_reduce(const Frame& frame, Builder& b, const Op* op, const View& out);
void lower_dot(const Frame& frame, Builder& b, const Op* op, const View& out);

}  // namespace tile::cpu
