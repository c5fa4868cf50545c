#include <algorithm>
#include <span>

#include "kernels/cpu/matmul.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {

void join(const JoinOp& op) {
  static thread_local Scratch bias_scratch;
  const float* bias = op.bias.empty() ? nullptr : bias_scratch.widened(op.bias).row<float>();
  const RankParts& parts = op.parts;
  const int64_t width = op.output.cols;
  const auto terms = std::span(op.low_rank.terms).first(op.low_rank.count);
  static thread_local Scratch term_scratch;
  const Tensor unscaled = term_scratch.matrix(terms.empty() ? 0 : op.output.rows, op.gated ? 2 * width : width);
  for (const LowRank::Term& term : terms) {
    linear(term.weight, {.input = term.reduced, .output = unscaled.slice_cols(term.first_col, term.weight.rows)});
  }
#pragma omp parallel for if (op.output.rows >= kParallelRows)
  for (int64_t row = 0; row < op.output.rows; ++row) {
    static thread_local Scratch scratch;
    const Tensor product = scratch.matrix(1, op.gated ? 2 * width : width);
    auto* values = product.row<float>();
    for (int64_t col = 0; col < product.cols; col += parts.run) {
      std::copy_n(parts.values.row<float>(col / parts.run * parts.rank_rows + row),
                  std::min(parts.run, product.cols - col), values + col);
    }
    for (const LowRank::Term& term : terms) {
      float* added = unscaled.row<float>(row) + term.first_col;
      rescale(added, term.weight.rows, term.scale);
      add(added, values + term.first_col, term.weight.rows);
    }
    if (bias != nullptr) add(bias, values, product.cols);
    if (op.activation != Activation::none) {
      static thread_local Scratch narrow_scratch;
      const Tensor narrow =
          Tensor::dense(narrow_scratch.matrix(1, product.cols).data, op.output.dtype, 1, product.cols);
      Scratch::copy(Scratch::copy(product, narrow), product);
      activate(values, width, op.activation);
    }
    if (op.gated) multiply_by(values + width, values, width);
    store_row(product.slice_cols(0, width), op.output, row, op.accumulate);
  }
}

void pick(const PickOp& op) {
  const EmbedOp& lookup = op.embed;
  for (int64_t row = 0; row < lookup.output.rows; ++row) {
    const int64_t entry = *lookup.ids.row<int32_t>(row) - lookup.first_id;
    if (entry < 0 || entry >= op.table_rows) continue;
    const float* found = op.parts.values.row<float>(entry / op.parts.run * op.parts.rank_rows + row);
    auto* output = lookup.output.row<float>(row);
    for (int64_t i = 0; i < lookup.output.cols; ++i) {
      output[i] = lookup.scale * found[i] + (lookup.accumulate ? output[i] : 0);
    }
  }
}

}  // namespace partita::cpu
