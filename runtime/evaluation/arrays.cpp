#include "runtime/evaluation/arrays.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace partita {
namespace {

using Integers = std::vector<int64_t>;

Array as_row(Integers values) { return {{1, std::ssize(values)}, std::move(values)}; }

// Joins arrays [1, length, ...], and pads each to the longest length, which is at least `least`.
Array stack(std::vector<Array> rows, int64_t filler, int64_t least = 0) {
  Array all{rows.front().shape};
  for (const Array& row : rows) {
    const auto after_length = [](const Array& array) {
      return Integers(array.shape.begin() + std::min<int64_t>(2, std::ssize(array.shape)), array.shape.end());
    };
    if (row.shape.size() != all.shape.size() || after_length(row) != after_length(all) ||
        row.values.index() != rows.front().values.index()) {
      throw Error("preprocess_logits_for_metrics gave one row the shape [{}] and another [{}], or another type",
                  fmt::join(rows.front().shape, ", "), fmt::join(row.shape, ", "));
    }
    if (all.shape.size() > 1) all.shape[1] = std::max({all.shape[1], row.shape[1], least});
  }
  all.shape[0] = std::ssize(rows);
  const int64_t row_size = std::accumulate(all.shape.begin() + 1, all.shape.end(), int64_t{1}, std::multiplies<>());
  const auto join = [&]<typename T>(const std::vector<T>& /*kind*/) {
    std::vector<T> values;
    values.reserve(rows.size() * row_size);
    for (Array& row : rows) {
      const std::vector<T> own = std::move(std::get<std::vector<T>>(row.values));
      values.insert(values.end(), own.begin(), own.end());
      values.insert(values.end(), row_size - std::ssize(own), static_cast<T>(filler));
    }
    all.values = std::move(values);
  };
  std::visit(join, rows.front().values);
  return all;
}

// Prompts are padded on the left, so that what follows them starts in one column.
std::vector<Array> generated_ids(const EvalSet& set, const ModelSpec& spec, const Evaluation& evaluation) {
  const GenerationSettings& settings = set.settings.generation.value();
  const bool has_prompts = !spec.encoder;
  size_t longest_prompt = 0;
  for (const Example& example : set.data.examples) longest_prompt = std::max(longest_prompt, example.source.size());
  std::vector<Array> rows;
  for (const RowResult& result : evaluation.rows) {
    const TokenIds& prompt = set.data.examples[rows.size()].source;
    Integers ids{settings.start_token};
    if (has_prompts) {
      ids.assign(longest_prompt - prompt.size(), settings.pad_token);
      ids.insert(ids.end(), prompt.begin(), prompt.end());
    }
    ids.insert(ids.end(), result.sequences.front().tokens.begin(), result.sequences.front().tokens.end());
    rows.push_back(as_row(std::move(ids)));
  }
  return rows;
}

}  // namespace

Array labels_of(const Example& example, const ModelSpec& spec) {
  Integers labels(example.labels.begin(), example.labels.end());
  if (!spec.encoder) labels.insert(labels.begin(), example.first_label);
  labels.resize(std::max(labels.size(), example.all_inputs.size()), kIgnoredLabel);
  return as_row(std::move(labels));
}

EvalPrediction lay_out(const EvalSet& set, const ModelSpec& spec, Evaluation& evaluation) {
  std::vector<Array> labels;
  int64_t length = 0;  // of the longest output that an encoder-decoder may generate
  for (const Example& example : set.data.examples) {
    labels.push_back(labels_of(example, spec));
    if (set.settings.generation && spec.encoder) length = std::max(length, 1 + example.max_new_tokens);
  }
  EvalPrediction arrays;
  if (set.data.has_loss) arrays.label_ids = stack(std::move(labels), kIgnoredLabel, length);
  if (set.settings.generation)
    arrays.predictions = stack(generated_ids(set, spec, evaluation), set.settings.generation->pad_token, length);
  if (set.settings.keeps_logits) arrays.predictions = stack(std::exchange(evaluation.logits, {}), kIgnoredLabel);
  return arrays;
}

EvalPrediction lay_out_round(const EvalSet& set, const ModelSpec& spec, std::span<const RowIndices> round,
                             Evaluation& evaluation) {
  std::vector<Array> logits;
  std::vector<Array> labels;
  for (const RowIndices& batch : round) {
    for (const int64_t index : batch) {
      logits.push_back(std::exchange(evaluation.logits[index], {}));
      labels.push_back(labels_of(set.data.examples[index], spec));
    }
  }
  return {stack(std::move(logits), kIgnoredLabel), stack(std::move(labels), kIgnoredLabel)};
}

}  // namespace partita
