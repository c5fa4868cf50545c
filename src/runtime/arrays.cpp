#include "runtime/arrays.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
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
std::vector<Array> generated_ids(const Task& task, const Evaluation& evaluation) {
  const GenerationSettings& settings = task.generation.value();
  const bool has_prompts = !task.model->spec().encoder;
  size_t longest_prompt = 0;
  for (const Example& example : task.dataset.examples) longest_prompt = std::max(longest_prompt, example.source.size());
  std::vector<Array> rows;
  for (const RowResult& result : evaluation.rows) {
    const TokenIds& prompt = task.dataset.examples[rows.size()].source;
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

std::string pack(const Array& array) {
  std::string packed = Json{array.values.index() == 1, array.shape}.dump() + '\n';
  const auto append = [&](const auto& values) {
    packed.append(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
  };
  std::visit(append, array.values);
  return packed;
}

Array unpack(std::string_view packed) {
  const size_t end = packed.find('\n');
  const Json header = Json::parse(packed.substr(0, end));
  const std::string_view bytes = packed.substr(end + 1);
  Array array{header[1].get<Integers>()};
  if (header[0].get<bool>()) array.values = Integers();
  const auto fill = [&](auto& values) {
    values.resize(bytes.size() / sizeof(values[0]));
    std::ranges::copy(bytes, reinterpret_cast<char*>(values.data()));
  };
  std::visit(fill, array.values);
  return array;
}

Array labels_of(const Task& task, const Example& example) {
  Integers labels(example.labels.begin(), example.labels.end());
  if (!task.model->spec().encoder) labels.insert(labels.begin(), example.first_label);
  labels.resize(std::max(labels.size(), example.all_inputs.size()), kIgnoredLabel);
  return as_row(std::move(labels));
}

EvalPrediction lay_out(const Task& task, Evaluation& evaluation) {
  std::vector<Array> labels;
  int64_t length = 0;  // of the longest output that an encoder-decoder may generate
  for (const Example& example : task.dataset.examples) {
    labels.push_back(labels_of(task, example));
    if (task.generation && task.model->spec().encoder) length = std::max(length, 1 + example.max_new_tokens);
  }
  EvalPrediction arrays;
  if (task.dataset.has_loss) arrays.label_ids = stack(std::move(labels), kIgnoredLabel, length);
  if (task.generation) arrays.predictions = stack(generated_ids(task, evaluation), task.generation->pad_token, length);
  if (task.keeps_logits) arrays.predictions = stack(std::exchange(evaluation.logits, {}), kIgnoredLabel);
  return arrays;
}

EvalPrediction lay_out_round(const Task& task, std::span<const Batch> round, Evaluation& evaluation) {
  std::vector<Array> logits;
  std::vector<Array> labels;
  for (const Batch& batch : round) {
    for (const int64_t index : batch) {
      logits.push_back(std::exchange(evaluation.logits[index], {}));
      labels.push_back(labels_of(task, task.dataset.examples[index]));
    }
  }
  return {stack(std::move(logits), kIgnoredLabel), stack(std::move(labels), kIgnoredLabel)};
}

}  // namespace partita
