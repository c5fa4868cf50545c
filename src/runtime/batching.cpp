#include "runtime/batching.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace partita {

std::vector<Batch> make_batches(const std::vector<Example>& examples, int64_t batch_size) {
  Batch order(examples.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key = [&](int64_t index) {
    const Example& example = examples[index];
    return std::tuple(-std::ssize(example.source), -std::ssize(example.inputs),
                      std::tie(example.source, example.inputs, example.labels, example.random_stream), index);
  };
  std::sort(order.begin(), order.end(), [&](int64_t left, int64_t right) { return key(left) < key(right); });

  std::vector<Batch> batches;
  for (int64_t first = 0; first < std::ssize(order); first += batch_size) {
    batches.emplace_back(order.begin() + first, order.begin() + std::min(first + batch_size, std::ssize(order)));
  }
  return batches;
}

BatchLimits limits_of(const Task& task, const std::vector<Batch>& batches) {
  BatchLimits limits;
  if (task.generation) {
    limits.width = task.generation->rules.width;
    limits.reorders = task.generation->rules.strategy != Strategy::single;
  }
  for (const Batch& batch : batches) {
    int64_t source_tokens = 0;
    int64_t target_tokens = 0;
    for (const int64_t index : batch) {
      const Example& example = task.dataset.examples[index];
      const int64_t steps = task.generation ? task.generation->steps_for(example.max_new_tokens) : 0;
      source_tokens += std::ssize(example.source);
      const int64_t inputs = std::max(std::ssize(example.inputs), std::ssize(example.all_inputs));
      target_tokens += inputs;
      limits.steps = std::max(limits.steps, steps);
      limits.longest = std::max({limits.longest, std::ssize(example.source) + steps, inputs});
    }
    limits.sources = std::max(limits.sources, std::ssize(batch));
    limits.source_tokens = std::max(limits.source_tokens, source_tokens);
    limits.target_tokens = std::max(limits.target_tokens, target_tokens);
  }
  return limits;
}

}  // namespace partita
