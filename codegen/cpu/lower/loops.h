// Loops over the lanes of a tile, and the ops that have loops of their own.
#pragma once

#include "codegen/cpu/lower/evaluator.h"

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
  int64_t width = 0;  // Of the vectors, if not the usual one.
};

// `active` says which lanes of the point are within the extent.
using Visit = std::function<void(Evaluator&, const Point&, Value* active)>;

// Walks a row in vectors: without masks for as long as no bound is near, then with them.
void sweep(const Frame& frame, Builder& b, const Row& row, const Visit& visit);

// Combines the vector at a point with what came before it in its row.
using Fold = std::function<Value*(Evaluator&, const Point&, Value* so_far)>;

// Folds rows that differ only in `at`, side by side, each into a scalar. Their number is a power of
// two, and at most the width of a vector.
Values fold_rows(const Frame& frame, Builder& b, const std::vector<Row>& rows, DType dtype,
                 OpKind combine, const Fold& fold);

// Sweeps every row along `dim`. With a `dim` of -1, visits single lanes.
void for_each_point(const Frame& frame, Builder& b, const Shape& shape, const Values& extents,
                    int dim, const Visit& visit);

// Writes these lanes of the tile to an array.
void copy_tile(const Frame& frame, Builder& b, const Value* tile, const Values& extents,
               const View& to);

// Each leaves its result in `out`. A reduction to a scalar returns it instead.
Value* lower_reduce(const Frame& frame, Builder& b, const Op* op, const View& out);
void lower_dot(const Frame& frame, Builder& b, const Op* op, const View& out);

// It fills its results' arrays.
void lower_least(Frame& frame, Builder& b, const Op* op);

// Whether the loop is a scan along the last dimension. The lowering fills its results' arrays.
bool is_row_scan(ForOp loop);
void lower_row_scan(Frame& frame, Builder& b, ForOp loop);

}  // namespace tile::cpu
