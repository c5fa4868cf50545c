#include "kernels/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/cpu/rows.h"
#include "kernels/formulas.h"

namespace partita::cpu {
namespace {

Tensor result_of(const MixOp& op, int64_t token, int index) {
  return index < op.chosen() ? op.results.slice_rows(token * op.chosen() + index, 1)
                             : op.shared_results.slice_rows(token, 1);
}

}  // namespace

void route(const RouteOp& op) {
  const int count = op.choices.count;
  const int chosen = op.choices.chosen;
  for_each_row(op.logits, [&](int64_t token, const Tensor& row) {
    auto* values = row.row<float>();
    std::vector<int32_t> experts(count);
    std::iota(experts.begin(), experts.end(), 0);
    std::ranges::partial_sort(experts, experts.begin() + chosen, std::greater<>(),
                              [&](int32_t expert) { return std::pair(choice_key(values[expert]), -expert); });
    std::copy_n(experts.begin(), chosen, op.choices.experts.row<int32_t>(token * chosen));

    rescale(values, count, 1 / exponentiate(values, count, values[experts.front()]));
    auto* weights = op.weights.row<float>(token);
    for (int i = 0; i < chosen; ++i) weights[i] = values[experts[i]];
    if (op.normalizes) rescale(weights, chosen, 1 / sum_of(weights, chosen));
    if (op.has_shared()) weights[chosen] = values[count] = 1 / (1 + std::exp(-values[count]));
    store_row(row, op.logits, token);
  });
}

void sort_choices(const ExpertChoices& choices) {
  const std::span experts(choices.experts.row<const int32_t>(), choices.experts.rows);
  std::vector<int32_t> next(choices.count + 1);
  for (const int32_t expert : experts) ++next[expert];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  std::ranges::copy(next, choices.offsets.row<int32_t>());
  int32_t pair = 0;
  for (const int32_t expert : experts) *choices.order.row<int32_t>(next[expert]++) = pair++;
}

std::span<const int32_t> pairs_of(const ExpertChoices& choices, int expert) {
  const int32_t* offsets = choices.offsets.row<int32_t>(expert);
  return {choices.order.row<int32_t>(offsets[0]), choices.order.row<int32_t>(offsets[1])};
}

void mix(const MixOp& op) {
  for_each_row(op.output, [&](int64_t token, const Tensor& sums) {
    static thread_local Scratch scratch;
    std::fill_n(sums.row<float>(), sums.cols, 0.0F);
    for (int i = 0; i < op.chosen() + (op.shared_results.empty() ? 0 : 1); ++i) {
      auto* result = scratch.copy_of_row(result_of(op, token, i), 0).row<float>();
      if (!op.weights.empty()) rescale(result, sums.cols, op.weights.row<float>(token)[i]);
      add(result, sums.row<float>(), sums.cols);
    }
    store_row(sums, op.output, token, op.accumulate);
  });
}

void count_loads(const ExpertLoadsOp& op) {
  const ExpertChoices& choices = op.route.choices;
  for (int expert = 0; expert < choices.count; ++expert) {
    double probability = 0;
    for (int64_t token = 0; token < op.route.logits.rows; ++token)
      probability += op.counts.of(token) * op.route.logits.row<float>(token)[expert];
    ExpertLoad& load = op.loads.row<ExpertLoad>()[expert] = {0, static_cast<float>(probability)};
    for (const int32_t pair : pairs_of(choices, expert)) load.tokens += op.counts.of(pair / choices.chosen);
  }
}

void mix_backward(const MixBackwardOp& op) {
  const MixOp& forward = op.forward;
  for_each_row(forward.output, [&](int64_t token, const Tensor& gradient) {
    static thread_local Scratch scratch;
    for (int i = 0; i < forward.weights.cols; ++i) {
      const Tensor result = result_of(forward, token, i);
      op.weight_gradients.row<float>(token)[i] =
          dot(gradient.row<float>(), scratch.widened(result).row<float>(), result.cols);
      const Tensor weighted = scratch.copy_of_row(gradient, 0);
      rescale(weighted.row<float>(), result.cols, forward.weights.row<float>(token)[i]);
      Scratch::copy(weighted, result);
    }
  });
}

void route_backward(const RouteBackwardOp& op) {
  const RouteOp& forward = op.forward;
  const int count = forward.choices.count;
  const int chosen = forward.choices.chosen;
  for_each_row(forward.logits, [&](int64_t token, const Tensor& row) {
    const float* weights = forward.weights.row<float>(token);
    const float* slopes = op.weight_gradients.row<float>(token);
    const float* by_load = op.load_weights.row<float>();
    auto* values = row.row<float>();
    // Weights that are normalized are a softmax of the chosen logits alone.
    const float mean = dot(weights, slopes, chosen);
    const float mean_by_load = dot(values, by_load, count);
    for (int expert = 0; expert < count; ++expert)
      values[expert] *= op.counts.of(token) * (by_load[expert] - mean_by_load) - (forward.normalizes ? 0 : mean);
    for (int i = 0; i < chosen; ++i) {
      values[*forward.choices.experts.row<int32_t>(token * chosen + i)] +=
          weights[i] * (slopes[i] - (forward.normalizes ? mean : 0));
    }
    if (forward.has_shared()) values[count] *= (1 - values[count]) * slopes[chosen];
    store_row(row, op.logit_gradient, token);
  });
}

}  // namespace partita::cpu
