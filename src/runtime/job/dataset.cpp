#include "runtime/job/dataset.h"

#include <algorithm>

#include "core/error.h"
#include "io/json_lines.h"
#include "runtime/job/columns.h"

namespace partita {
namespace {

constexpr int64_t kDefaultSourceLength = 1024;
constexpr int64_t kDefaultTargetLength = 128;

// One side of a row, as tokens and as text.
struct Side {
  TokenIds ids;
  std::optional<std::string> text;
  bool cut = false;
};

class RowReader {
 public:
  RowReader(const LayeredSettings& job, const Tokenizer* tokenizer, int64_t vocabulary)
      : columns_(job),
        prefix_(job["source_prefix"].text().value_or("")),
        source_limit_(job["max_source_length"].integer(1)),
        target_limit_(job["val_max_target_length"] ? job["val_max_target_length"].integer(1)
                                                   : job["max_target_length"].integer(1)),
        tokenizer_(tokenizer),
        vocabulary_(vocabulary) {}

  void read(const Settings& row, Dataset& dataset) {
    const bool holds_ids = row.has("input_ids");
    if (!holds_ids && tokenizer_ == nullptr) {
      throw InputError(
          "{} has no input_ids, and the model has no tokenizer.json or spiece.model to read text with; "
          "name a tokenizer with tokenizer_name",
          row.origin());
    }
    Side source = holds_ids ? given(visible_ids(row), source_limit_)
                            : encoded(prefix_, columns_.source(row), source_limit_.value_or(kDefaultSourceLength));
    Side target = holds_ids ? given(labels(row), target_limit_)
                            : encoded("", columns_.target(row), target_limit_.value_or(kDefaultTargetLength));
    if (source.ids.empty()) throw InputError("{}: the source has no tokens", row.origin());
    check(row, source.ids, "max_source_length");
    check(row, target.ids, "max_target_length");
    dataset.cut_sources += source.cut ? 1 : 0;
    dataset.cut_targets += target.cut ? 1 : 0;
    dataset.examples.push_back(
        {std::move(source.ids), std::move(target.ids), std::move(source.text), std::move(target.text)});
  }

 private:
  TokenIds visible_ids(const Settings& row) const {
    const std::vector<int64_t> ids = *row.integers("input_ids", 0, vocabulary_ - 1);
    const auto mask = row.integers("attention_mask", 0, 1).value_or(std::vector<int64_t>(ids.size(), 1));
    if (mask.size() != ids.size()) {
      throw InputError("{}: attention_mask has {} entries, but input_ids has {}", row.origin(), mask.size(),
                       ids.size());
    }
    TokenIds visible;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (mask[i] == 1) visible.push_back(static_cast<int32_t>(ids[i]));
    }
    return visible;
  }

  TokenIds labels(const Settings& row) const {
    const auto values = row.integers("labels", kIgnoredLabel, vocabulary_ - 1);
    if (!values) throw InputError("{} has input_ids but no labels", row.origin());
    TokenIds ids(values->begin(), values->end());
    if (std::any_of(ids.begin(), ids.end(), [](int32_t id) { return id < 0 && id != kIgnoredLabel; })) {
      row.refuse("labels", "the only negative label is -100");
    }
    // No earlier position sees the padding at the end.
    while (!ids.empty() && ids.back() == kIgnoredLabel) ids.pop_back();
    return ids;
  }

  // Ids were prepared by the user, so only a limit that the job states cuts them.
  Side given(TokenIds ids, std::optional<int64_t> limit) const {
    Side side{std::move(ids)};
    if (tokenizer_ != nullptr) side.text = tokenizer_->decode(side.ids);
    side.cut = limit && std::ssize(side.ids) > *limit;
    if (side.cut) side.ids.resize(*limit);
    return side;
  }

  Side encoded(const std::string& prefix, std::string text, int64_t limit) const {
    Tokenizer::Encoding encoding = tokenizer_->encode(prefix + text, limit);
    return {std::move(encoding.ids), std::move(text), encoding.truncated};
  }

  void check(const Settings& row, const TokenIds& ids, std::string_view limit_key) const {
    if (std::ssize(ids) > kLongestRow) {
      throw InputError("{} has {} tokens on one side, and the limit is {}; set {}", row.origin(), ids.size(),
                       kLongestRow, limit_key);
    }
    const auto stray = std::find_if(ids.begin(), ids.end(), [&](int32_t id) { return id >= vocabulary_; });
    if (stray != ids.end()) {
      throw InputError("{}: the tokenizer gives id {}, but the model has {} embeddings; use the model's own tokenizer",
                       row.origin(), *stray, vocabulary_);
    }
  }

  Columns columns_;
  std::string prefix_;
  std::optional<int64_t> source_limit_;
  std::optional<int64_t> target_limit_;
  const Tokenizer* tokenizer_;
  int64_t vocabulary_;
};

}  // namespace

Dataset load_dataset(const LayeredSettings& job, const Tokenizer* tokenizer, int64_t vocabulary) {
  const std::string path = job.require("validation_file");
  RowReader reader(job, tokenizer, vocabulary);
  Dataset dataset;
  for_each_json_line(path, job["max_eval_samples"].integer(1).value_or(Settings::kLargest),
                     [&](const Settings& row) { reader.read(row, dataset); });
  if (dataset.examples.empty()) throw InputError("{} has no rows", path);
  if (std::all_of(dataset.examples.begin(), dataset.examples.end(),
                  [](const Example& example) { return count_labels(example) == 0; })) {
    throw InputError("{} has no label other than -100, so there is no loss to compute", path);
  }
  return dataset;
}

int64_t count_labels(const Example& example) {
  return std::ssize(example.labels) - std::count(example.labels.begin(), example.labels.end(), kIgnoredLabel);
}

}  // namespace partita
