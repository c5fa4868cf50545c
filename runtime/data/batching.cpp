#include "runtime/data/batching.h"

#include <algorithm>
#include <numeric>

#include "model/micro_batch.h"

namespace partita {

int64_t count_scored_tokens(const Example& example, bool has_encoder) {
  return std::max(
      {has_encoder ? std::ssize(example.source) : 0, std::ssize(example.inputs), std::ssize(example.all_inputs)});
}

std::vector<RowIndices> make_batches(const std::vector<Example>& examples, RowIndices rows, bool has_encoder,
                                     int64_t most_rows, int64_t most_tokens) {
  const auto tokens_of = [&](int64_t index) { return count_scored_tokens(examples[index], has_encoder); };
  std::ranges::stable_sort(rows, std::greater<>(), tokens_of);
  std::vector<RowIndices> batches;
  int64_t tokens = 0;
  for (const int64_t index : rows) {
    tokens += tokens_of(index);
    if (batches.empty() || std::ssize(batches.back()) == most_rows || tokens > most_tokens) {
      batches.emplace_back();
      tokens = tokens_of(index);
    }
    batches.back().push_back(index);
  }
  return batches;
}

std::vector<RowIndices> make_batches_by_start(const std::vector<Example>& examples, int64_t most_rows,
                                              int64_t most_tokens) {
  RowIndices rows = all_rows(examples);
  std::ranges::stable_sort(rows, {}, [&](int64_t index) -> const TokenIds& { return examples[index].inputs; });
  std::vector<RowIndices> batches;
  int64_t computed = 0;
  int64_t whole = 0;
  for (const int64_t index : rows) {
    const Example& example = examples[index];
    const int64_t length = std::ssize(example.inputs);
    computed += length;
    if (!batches.empty()) {
      const Example& before = examples[batches.back().back()];
      computed -= common_start(example.inputs, example.labels, before.inputs, before.labels);
    }
    whole += length;
    if (batches.empty() || std::ssize(batches.back()) == most_rows || computed > most_tokens ||
        whole > kMostCopies * most_tokens) {
      batches.emplace_back();
      computed = whole = length;
    }
    batches.back().push_back(index);
  }
  return batches;
}

std::vector<TokenIds> tokens_of(const std::vector<Example>& examples, const RowIndices& batch,
                                TokenIds Example::*part) {
  std::vector<TokenIds> rows;
  rows.reserve(batch.size());
  for (const int64_t index : batch) rows.push_back(examples[index].*part);
  return rows;
}

RowIndices in_order_of_prompts(const std::vector<Example>& examples) {
  RowIndices order = all_rows(examples);
  std::ranges::stable_sort(order,
                           [&](int64_t left, int64_t right) { return examples[left].source < examples[right].source; });
  return order;
}

}  // namespace partita
