#include "runtime/job/dataset.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "io/row_files.h"

namespace partita {
namespace {

// As transformers' language-modelling example: all rows end to end, less what is left over.
void cut_into_blocks(Dataset& dataset, int64_t size, int64_t most) {
  TokenIds ids;
  TokenIds labels;
  for (const Example& example : std::exchange(dataset.examples, {})) {
    ids.insert(ids.end(), example.inputs.begin(), example.inputs.end());
    labels.insert(labels.end(), example.labels.begin(), example.labels.end());
  }
  const int64_t blocks = std::ssize(ids) / size;
  for (int64_t first = 0; first < std::min(blocks, most) * size; first += size) {
    dataset.examples.push_back({.inputs = {ids.begin() + first, ids.begin() + first + size},
                                .labels = {labels.begin() + first, labels.begin() + first + size}});
  }
  if (blocks == 0) throw InputError("the data has {} tokens, fewer than the block_size of {}", ids.size(), size);
  dataset.dropped_tokens = blocks <= most ? std::ssize(ids) % size : 0;
}

std::optional<int64_t> block_size_of(const LayeredSettings& job, const RowNeeds& needs) {
  if (needs.spec.encoder || needs.generation != nullptr || needs.last_word) return std::nullopt;
  return job["block_size"].integer(2, most_positions(needs.spec));
}

}  // namespace

Dataset load_dataset(const LayeredSettings& job, const RowNeeds& needs) {
  const std::optional<std::string> prompt = needs.targets ? std::nullopt : job["prompt"].text();
  if (!needs.targets && !prompt && !job["test_file"])
    throw InputError("there is nothing to generate from; pass --test_file or --prompt");
  const auto [file_key, limit_key] = needs.trains    ? std::pair{"train_file", "max_train_samples"}
                                     : needs.targets ? std::pair{"validation_file", "max_eval_samples"}
                                                     : std::pair{"test_file", "max_predict_samples"};
  const std::string path = prompt ? "the prompt" : job.require(file_key);
  const int64_t most = job[limit_key].integer(1).value_or(Settings::kLargest);
  const std::optional<int64_t> block_size = block_size_of(job, needs);
  const bool is_plain = prompt || is_plain_text(path);

  RowReader reader(job, needs, is_plain, block_size.has_value());
  Dataset dataset{.has_loss = true, .has_references = true};
  const auto add = [&](const Settings& row) {
    RowReader::Result result = reader.read(row);
    dataset.cut_sources += result.source_is_cut ? 1 : 0;
    dataset.cut_targets += result.target_is_cut ? 1 : 0;
    dataset.has_loss &= result.has_target;
    dataset.has_references &= !result.example.references.empty();
    if (needs.trains) {
      result.example.input.reset();
      result.example.references.clear();
    }
    dataset.examples.push_back(std::move(result.example));
  };
  const int64_t rows = block_size ? Settings::kLargest : most;
  if (prompt) {
    add({{{"text", *prompt}}, path});
  } else if (is_plain) {
    for_each_text_line(RowFile(path), rows, block_size && job["keep_linebreaks"].flag().value_or(true), add);
  } else {
    for_each_json_line(RowFile(path), rows, add);
  }
  if (dataset.examples.empty()) throw InputError("{} has no rows", path);
  if (block_size) cut_into_blocks(dataset, *block_size, most);

  for (Example& example : dataset.examples) {
    if (!dataset.has_loss) example.inputs = example.labels = {};
    align_labels(example, needs.spec);
  }
  dataset.has_loss = std::any_of(dataset.examples.begin(), dataset.examples.end(), count_labels);
  if (needs.targets && !dataset.has_loss) throw InputError("{} has no label that counts, so there is no loss", path);
  return dataset;
}

void assign_random_streams(std::vector<Example>& examples, uint64_t seed) {
  std::vector<Example*> order;
  order.reserve(examples.size());
  for (Example& example : examples) order.push_back(&example);
  const auto content = [](const Example* row) {
    return std::tie(row->source, row->labels, row->input, row->references);
  };
  std::stable_sort(order.begin(), order.end(), [&](auto* left, auto* right) { return content(left) < content(right); });
  uint64_t occurrence = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    const TokenIds& source = order[i]->source;
    occurrence = i > 0 && order[i - 1]->source == source ? occurrence + 1 : 0;
    order[i]->random_stream = std::accumulate(source.begin(), source.end(), random_bits(seed, occurrence), random_bits);
  }
}

int64_t count_labels(const Example& example) {
  return std::ssize(example.labels) - std::count(example.labels.begin(), example.labels.end(), kIgnoredLabel);
}

}  // namespace partita
