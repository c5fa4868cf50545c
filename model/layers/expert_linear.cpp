#include "model/layers/expert_linear.h"

#include <fmt/format.h>

namespace partita {
namespace {

std::vector<Piece> pieces_of_experts(const SeparateExperts& modules, ExpertLinear::Kind kind, const std::string& name,
                                     int count, int64_t outputs, int64_t inputs) {
  const auto own = kind == ExpertLinear::Kind::down ? std::vector{modules.down} : std::vector{modules.gate, modules.up};
  const int64_t rows = outputs / std::ssize(own);
  std::vector<Piece> pieces;
  for (int expert = 0; expert < count; ++expert) {
    for (const std::string& module : own)
      pieces.push_back({fmt::format("{}.{}.{}.weight", name, expert, module), {rows, inputs}, 0, rows});
  }
  return pieces;
}

void add_stack_gradient(const Pass& pass, ParameterId stack, ExpertGradientOp op) {
  const auto [sums, has_values, squares] = pass.training->gradients->open_matrix(stack, /*can_square=*/false);
  op.sums = sums;
  op.accumulate = has_values;
  pass.kernels.experts().add_gradient(op);
}

}  // namespace

ExpertLinear::ExpertLinear(const ExpertsSpec& spec, Kind kind, const WeightScope& scope, int64_t hidden)
    : outputs_(kind == Kind::down ? hidden : 2 * spec.width) {
  const int64_t inputs = kind == Kind::down ? spec.width : hidden;
  const int64_t count = spec.count;
  const std::string stack = scope.prefix + spec.name + (kind == Kind::down ? ExpertsSpec::kDown : ExpertsSpec::kGateUp);
  std::vector<Piece> pieces;
  if (const auto& stacked = spec.stacked) {
    pieces = {{stack, stacked->transposed ? std::vector{count, inputs, outputs_} : std::vector{count, outputs_, inputs},
               0, count * outputs_, stacked->transposed}};
    if (stacked->has_bias) bias_ = scope.table.add({{stack + "_bias", {count, outputs_}, 0, count * outputs_}}, 1, {});
  } else {
    pieces = pieces_of_experts(spec.separate.value(), kind, scope.prefix + spec.name, spec.count, outputs_, inputs);
  }
  weight_ = scope.table.add_experts(stack, std::move(pieces), inputs, scope.unit);

  const AdapterSpec* adapter = scope.table.adapter();
  if (adapter == nullptr || !adapter->modules.contains(stack)) return;
  const AdapterSpec::Module& module = adapter->modules.at(stack);
  const int64_t rows = count * module.rank;
  lora_ = {
      scope.table.add_low_rank({{module.a(), {rows, inputs}, 0, rows}}, inputs, scope.unit),
      scope.table.add_low_rank({{module.b(), {outputs_, rows}, 0, rows, /*transposed=*/true}}, outputs_, scope.unit),
      module.rank, module.scale};
  LowRankNeeds& needs = scope.buffers.low_rank;
  needs.reduced = std::max(needs.reduced, 2 * module.rank * spec.chosen);
}

void ExpertLinear::forward(const Pass& pass, const Lease& lease, ExpertLinearOp op) const {
  op.rows = {outputs_};
  op.bias = pass.vector(bias_);
  op.norm_scratch = pass.scratch.normed;
  op.matmul_scratch = pass.scratch.projected;
  lease.expert_linear(weight_, op);
  if (!lora_) return;
  pass.kernels.expert_linear(pass.parameters.replicated(lora_->b), {.choices = op.choices,
                                                                    .rows = lora_->b_rows(),
                                                                    .input = lora_->reduce(pass, op.choices, op.input),
                                                                    .output = op.output,
                                                                    .transposes = false,
                                                                    .accumulate = true,
                                                                    .scale = lora_->scale});
}

void ExpertLinear::backward_to_input(const Pass& pass, const Lease& lease, const ExpertChoices& choices,
                                     const Tensor& output_gradient, const Tensor& input_gradient) const {
  ExpertLinearOp op{
      .choices = choices, .rows = {outputs_}, .input = output_gradient, .output = input_gradient, .transposes = false};
  lease.expert_linear(weight_, op);
  if (!lora_) return;
  op.rows = lora_->a_rows();
  op.input = lora_->reduced(pass, choices, /*is_gradient=*/true);
  op.accumulate = true;
  pass.kernels.expert_linear(pass.parameters.replicated(lora_->b), {.choices = choices,
                                                                    .rows = lora_->b_rows(),
                                                                    .input = output_gradient,
                                                                    .output = op.input,
                                                                    .scale = lora_->scale});
  pass.kernels.expert_linear(pass.parameters.replicated(lora_->a), op);
}

void ExpertLinear::backward_to_weights(const Pass& pass, const ExpertChoices& choices, const Tensor& input,
                                       const Tensor& output_gradient) const {
  if (input.empty()) return;
  add_stack_gradient(pass, weight_, {choices, {outputs_}, output_gradient, input});
  pass.kernels.experts().sum_rows(choices, output_gradient, pass.vector_gradient(bias_));
  if (!lora_) return;
  add_stack_gradient(pass, lora_->a,
                     {choices, lora_->a_rows(), lora_->reduced(pass, choices, /*is_gradient=*/true), input});
  add_stack_gradient(pass, lora_->b,
                     {.choices = choices,
                      .rows = lora_->b_rows(),
                      .left = lora_->reduce(pass, choices, input),
                      .right = output_gradient,
                      .scale = lora_->scale});
}

Tensor ExpertLinear::LowRankStacks::reduced(const Pass& pass, const ExpertChoices& choices, bool is_gradient) const {
  const int64_t pairs = choices.experts.rows;
  return pass.scratch.reduced.reshaped(2 * pairs, rank).slice_rows(is_gradient ? pairs : 0, pairs);
}

Tensor ExpertLinear::LowRankStacks::reduce(const Pass& pass, const ExpertChoices& choices, const Tensor& input) const {
  const Tensor result = reduced(pass, choices, /*is_gradient=*/false);
  pass.kernels.expert_linear(pass.parameters.replicated(a),
                             {.choices = choices, .rows = a_rows(), .input = input, .output = result});
  return result;
}

}  // namespace partita
