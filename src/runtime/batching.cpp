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
    return std::tuple(-std::ssize(example.source), std::tie(example.source, example.labels), index);
  };
  std::sort(order.begin(), order.end(), [&](int64_t left, int64_t right) { return key(left) < key(right); });

  std::vector<Batch> batches;
  for (int64_t first = 0; first < std::ssize(order); first += batch_size) {
    batches.emplace_back(order.begin() + first, order.begin() + std::min(first + batch_size, std::ssize(order)));
  }
  return batches;
}

BatchLimits limits_of(const std::vector<Example>& examples, const std::vector<Batch>& batches, int64_t new_tokens) {
  BatchLimits limits{.new_tokens = new_tokens};
  for (const Batch& batch : batches) {
    int64_t source_tokens = 0;
    int64_t label_tokens = 0;
    for (const int64_t index : batch) {
      source_tokens += std::ssize(examples[index].source);
      label_tokens += std::ssize(examples[index].labels);
    }
    limits.rows = std::max(limits.rows, std::ssize(batch));
    limits.source_tokens = std::max(limits.source_tokens, source_tokens);
    limits.label_tokens = std::max(limits.label_tokens, label_tokens);
  }
  return limits;
}

}  // namespace partita
