#include "model/layers/lora.h"

namespace partita {
namespace {

constexpr int64_t kReducedMultiple = 8;
constexpr uint32_t kFirstDropoutSite = 1 << 14;  // past those of the stacks

}  // namespace

std::optional<Lora> Lora::declare(const WeightScope& scope, const std::vector<LinearPart>& parts, int64_t inputs) {
  const AdapterSpec* adapter = scope.table.adapter();
  if (adapter == nullptr) return std::nullopt;
  Lora lora;
  std::vector<Piece> a_pieces;
  int64_t outputs = 0;
  int64_t wide = inputs;
  // A module's parts are neighbours, and together they are all of it.
  for (auto part = parts.begin(); part != parts.end();) {
    const LinearPart& first = *part;
    const auto end =
        std::find_if(part, parts.end(), [&](const LinearPart& next) { return next.module != first.module; });
    if (const auto found = adapter->modules.find(scope.prefix + first.module.name); found != adapter->modules.end()) {
      const AdapterSpec::Module& module = found->second;
      std::vector<Piece> b_pieces;
      for (; part != end; ++part)
        b_pieces.push_back({module.b(), {first.outputs, module.rank}, part->first, part->count});
      lora.modules_.push_back({scope.table.add_low_rank(std::move(b_pieces), module.rank, scope.unit), outputs,
                               first.outputs, lora.rank_, module.rank, module.scale});
      a_pieces.push_back({module.a(), {module.rank, inputs}, 0, module.rank});
      lora.rank_ += module.rank;
      wide = std::max(wide, first.outputs);
    }
    outputs += first.outputs;
    part = end;
  }
  if (a_pieces.empty()) return std::nullopt;

  LowRankNeeds& needs = scope.buffers.low_rank;
  const int64_t width = round_up(lora.rank_, kReducedMultiple);
  lora.a_ = scope.table.add_low_rank(std::move(a_pieces), inputs, scope.unit);
  lora.first_saved_ = needs.saved;
  lora.rows_ = scope.rows;
  lora.dropout_ = {adapter->dropout, kFirstDropoutSite + needs.modules};
  int64_t& widest = scope.is_chunked ? needs.wide_in_chunks : needs.wide;
  widest = std::max(widest, wide);
  needs.saved += width;
  needs.reduced = std::max(needs.reduced, width);
  needs.outputs = std::max(needs.outputs, outputs);
  needs.modules += lora.modules_.size();
  return lora;
}

void Lora::extend(const Pass& pass, LinearOp& op) const {
  const int64_t rows = op.input.rows;
  if (op.norm) {
    const Tensor normed = op.norm_scratch.reshaped(rows, op.input.cols);
    pass.kernels.normalize({op.input, *op.norm, normed});
    op.input = normed;
    op.norm.reset();
  }
  const Tensor all = reduced(pass, rows);
  for (const Group& group : groups(pass, rows)) {
    const Tensor own = all.slice_cols(group.first_rank, group.rank);
    if (group.dropout.exists()) {
      LowRankProductsOp products = with_input(pass, group, op.input);
      products.factor = a_of(pass, group);
      products.reduced = own;
      pass.training->kernels.low_rank_products(products);
    } else {
      pass.kernels.linear(a_of(pass, group), {.input = op.input, .output = own});
    }
  }
  for (const Module& module : modules_) {
    op.low_rank.terms.at(op.low_rank.count++) = {module.own_ranks(all), module.weight(pass),
                                                 static_cast<int32_t>(module.first_output), module.scale};
  }
  op.sum_scratch = pass.scratch.low_rank_sums;
}

void Lora::backward_to_input(const Pass& pass, const LinearBackwardOp& op) const {
  if (op.input_gradient.empty()) return;
  const TrainingPass& training = *pass.training;
  const int64_t rows = op.input_gradient.rows;
  const Tensor gradient = reduced_in(pass.scratch.reduced, rows);
  for (const Module& module : modules_) {
    const auto [sums, has_values, squares] = training.gradients->open_matrix(module.b, /*can_square=*/false);
    training.kernels.low_rank_products({.wide = op.output_gradient.slice_cols(module.first_output, module.outputs),
                                        .scale = module.scale,
                                        .factor = module.weight(pass),
                                        .reduced = module.own_ranks(gradient),
                                        .narrow = module.own_ranks(reduced(pass, rows)),
                                        .sums = sums,
                                        .accumulate = has_values,
                                        .scratch = training.scratch.low_rank.scratch});
  }
  SpreadOp spread{
      .output = op.input_gradient, .accumulate = op.accumulate, .scratch = training.scratch.low_rank.scratch};
  for (const Group& group : groups(pass, rows)) {
    spread.terms.at(spread.count++) = {gradient.slice_cols(group.first_rank, group.rank), a_of(pass, group),
                                       group.dropout};
  }
  training.kernels.spread(spread);
}

void Lora::backward_to_a(const Pass& pass, const Tensor& input) const {
  if (input.empty()) return;
  const auto [sums, has_values, squares] = pass.training->gradients->open_matrix(a_, /*can_square=*/false);
  for (const Group& group : groups(pass, input.rows)) {
    LowRankProductsOp products = with_input(pass, group, input);
    products.narrow = reduced_in(pass.scratch.reduced, input.rows).slice_cols(group.first_rank, group.rank);
    products.sums = sums.slice_rows(group.first_rank, group.rank);
    products.accumulate = has_values;
    pass.training->kernels.low_rank_products(products);
  }
}

std::vector<Lora::Group> Lora::groups(const Pass& pass, int64_t rows) const {
  if (!pass.has_dropout() || !dropout_.exists()) return {{0, rank_}};
  Dropout dropout = dropout_;
  dropout.keys =
      pass.training->scratch.low_rank.dropout_keys.at(static_cast<size_t>(rows_)).slice_rows(pass.first_row, rows);
  std::vector<Group> all;
  for (const Module& module : modules_) {
    all.push_back({module.first_rank, module.rank, dropout});
    ++dropout.site;
  }
  return all;
}

LowRankProductsOp Lora::with_input(const Pass& pass, const Group& group, const Tensor& input) {
  return {.wide = input,
          .dropout = group.dropout,
          .is_transposed = true,
          .scratch = pass.training->scratch.low_rank.scratch};
}

Tensor Lora::a_of(const Pass& pass, const Group& group) const {
  return pass.parameters.replicated(a_).slice_rows(group.first_rank, group.rank);
}

Tensor Lora::reduced_in(const Tensor& memory, int64_t rows) const {
  return memory.reshaped(rows, round_up(rank_, kReducedMultiple)).slice_cols(0, rank_);
}

Tensor Lora::reduced(const Pass& pass, int64_t rows) const {
  if (pass.training == nullptr) return reduced_in(pass.scratch.reduced, rows);
  return reduced_in(pass.training->scratch.low_rank.reduced.slice_rows(first_saved_, 0), rows)
      .slice_rows(pass.first_row, rows);
}

}  // namespace partita
