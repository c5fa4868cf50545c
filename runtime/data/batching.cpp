#include "runtime/data/batching.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace partita {

std::vector<RowIndices> make_batches(const std::vector<Example>& examples, int64_t batch_size) {
  RowIndices order(examples.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int64_t index) {
    const Example& example = examples[index];
    return std::tuple(-std::ssize(example.source), -std::ssize(example.inputs),
                      std::tie(example.source, example.inputs, example.labels, example.random_stream), index);
  };
  std::sort(order.begin(), order.end(), [&](int64_t left, int64_t right) { return key(left) < key(right); });

  std::vector<RowIndices> batches;
  for (int64_t first = 0; first < std::ssize(order); first += batch_size) {
    batches.emplace_back(order.begin() + first, order.begin() + std::min(first + batch_size, std::ssize(order)));
  }
  return batches;
}

BatchLimits limits_of(const std::vector<Example>& examples, const std::vector<RowIndices>& batches,
                      const GenerationSettings* generation) {
  BatchLimits limits;
  for (const RowIndices& batch : batches) {
    int64_t source_tokens = 0;
    int64_t target_tokens = 0;
    for (const int64_t index : batch) {
      const Example& example = examples[index];
      const int64_t steps = generation != nullptr ? generation->steps_for(example.max_new_tokens) : 0;
      source_tokens += std::ssize(example.source);
      const int64_t inputs = std::max(std::ssize(example.inputs), std::ssize(example.all_inputs));
      target_tokens += inputs;
      limits.decode_steps = std::max(limits.decode_steps, steps);
      limits.longest = std::max({limits.longest, std::ssize(example.source) + steps, inputs});
    }
    limits.sequences = std::max(limits.sequences, std::ssize(batch));
    limits.prompt_tokens = std::max(limits.prompt_tokens, source_tokens);
    limits.target_tokens = std::max(limits.target_tokens, target_tokens);
  }
  if (generation != nullptr) limits.decode_rows = limits.sequences * generation->rules.width;
  return limits;
}

}  // namespace partita
