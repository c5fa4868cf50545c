#include "runtime/data/dataset.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "runtime/data/column_names.h"
#include "runtime/data/packing.h"
#include "runtime/data/pair_rows.h"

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

bool may_cut_blocks(const RowNeeds& needs) {
  return !needs.spec.encoder && needs.generation == nullptr && !needs.last_word && needs.kind == DataKind::plain;
}

// Reading the rows refuses a later one with a target.
bool holds_text_alone(const DataKeys& keys, const RowSource& source) {
  bool is_alone = false;
  const auto look = [&](const Settings& row) {
    if (row.has("input_ids") || keys.apply_chat_template.value() ||
        ChatRows(keys, source.form).read(row, /*has_loss=*/false))
      return;
    ColumnChooser chooser(keys, Languages(keys, /*tokenizer=*/nullptr), source.form, TargetRule::all_or_none,
                          /*trains=*/false);
    chooser.look_at(row);
    is_alone = !chooser.target();
  };
  source.read(1, /*verbatim=*/false, with_names(column_names(keys), look));
  return is_alone;
}

void add_example(RowReader::Result result, int64_t index, bool keeps_texts, Dataset& dataset) {
  dataset.cut_sources += result.source_is_cut ? 1 : 0;
  dataset.cut_targets += result.target_is_cut ? 1 : 0;
  dataset.cut_rows += result.row_is_cut ? 1 : 0;
  dataset.reaches_position_limit |= result.reaches_position_limit;
  dataset.has_loss &= result.has_target;
  dataset.has_completions |= result.has_completion;
  dataset.has_conversations |= result.is_conversation;
  dataset.has_references &= !result.example.references.empty();
  result.example.source_index = index;
  if (!keeps_texts) {
    result.example.input.reset();
    result.example.references = std::vector<std::string>();
  }
  dataset.examples.push_back(std::move(result.example));
}

// As transformers' summarization example does, training passes over a row that lacks a value. Any other row has a
// result, and so must be whole.
void read_examples(const DataKeys& keys, const RowSource& source, const RowNeeds& needs, int64_t most, bool joins,
                   Dataset& dataset) {
  RowReader reader(keys, needs, source.form, joins || divides_rows(needs.sft));
  std::optional<PairReader> pairs;
  std::optional<PromptReader> prompts;
  if (needs.kind == DataKind::pairs) pairs.emplace(keys, needs, source.form);
  if (needs.kind == DataKind::prompts) prompts.emplace(keys, needs, source.form);
  int64_t rows = 0;
  int64_t without_answers = 0;
  const auto add = [&](RowReader::Result result) {
    add_example(std::move(result), rows - 1, /*keeps_texts=*/!needs.trains && !pairs, dataset);
  };
  std::string first_lack;
  const auto read = [&](const Settings& row) {
    ++rows;
    try {
      if (prompts) {
        auto [result, described] = prompts->read(row);
        add(std::move(result));
        dataset.prompts.push_back(std::move(described));
      } else if (!pairs) {
        add(reader.read(row));
      } else if (std::optional<PairReader::Pair> pair = pairs->read(row)) {
        for (RowReader::Result& half : *pair) add(std::move(half));
      } else {
        ++without_answers;
      }
    } catch (const EmptyValue& lack) {
      if (!needs.trains || !source.split) throw;
      if (dataset.skipped_rows++ == 0) first_lack = lack.what();
    }
  };
  const bool verbatim = joins && source.form == RowForm::plain && keys.keep_linebreaks.value();
  // A reward function gets each column under its own spelling.
  const int64_t empty_rows =
      source.read(most, verbatim, prompts ? RowVisitor(read) : with_names(column_names(keys), read));
  if (dataset.examples.empty() && without_answers > 0)
    throw InputError("every prompt of {} fills max_length, and leaves no room for its answers; raise it", source.key);
  if (dataset.examples.empty()) throw InputError("{}", first_lack.empty() ? source.name + " has no rows" : first_lack);

  const auto count = [](int64_t rows) { return fmt::format("{} row{}", rows, rows == 1 ? "" : "s"); };
  std::vector<std::string>& remarks = dataset.remarks;
  if (!source.remark.empty()) remarks.push_back(source.remark);
  if (const std::string columns = reader.columns().describe(); !columns.empty()) {
    remarks.push_back(fmt::format("in {}, {}", source.key, columns));
  }
  if (!reader.id_keys().empty())
    remarks.push_back(fmt::format("in {}, the tokens and labels come from {} alone", source.key, reader.id_keys()));
  if (empty_rows > 0) remarks.push_back(fmt::format("skipped {} of {} for being empty", count(empty_rows), source.key));
  if (!first_lack.empty()) {
    remarks.push_back(fmt::format("skipped {} of {} for lacking a value; the first is {}", count(dataset.skipped_rows),
                                  source.key, first_lack));
  }
  if (without_answers > 0)
    remarks.push_back(
        fmt::format("skipped {} of {} for a prompt that fills max_length", count(without_answers), source.key));
  dataset.skipped_rows += empty_rows + without_answers;
  if (const auto& column = reader.columns().joined_column()) {
    if (dataset.examples.size() == 1 && most > 1) {
      throw InputError("{} has one row, whose {} is a list; if those are rows, give each an object of its own",
                       source.name, *column);
    }
    remarks.push_back(fmt::format("{} holds lists of texts in {}, which are joined with spaces", *column, source.key));
  }
}

// TRL leaves them out, so they take no place in a batch.
void drop_rows_without_labels(Dataset& dataset, int64_t max_length) {
  const size_t dropped = std::erase_if(dataset.examples, std::not_fn(count_labels));
  if (dataset.examples.empty()) {
    throw InputError("no row of {} has a label within max_length, which is {}; raise it", dataset.key, max_length);
  }
  if (dropped == 0) return;
  dataset.skipped_rows += static_cast<int64_t>(dropped);
  dataset.remarks.push_back(
      fmt::format("skipped {} of the rows of {} for having no label within max_length", dropped, dataset.key));
}

// Validation rows are not grouped, since a batch changes none of their results.
void prepare_as_trl(Dataset& dataset, const SftSettings& sft, bool trains) {
  std::vector<Example>& examples = dataset.examples;
  if (sft.shuffle_seed) shuffle_packs(examples, random_bits(*sft.shuffle_seed, 0));
  if (!sft.packing) {
    if (trains && sft.max_length) drop_rows_without_labels(dataset, *sft.max_length);
    return;
  }
  if (!trains) return divide_rows(examples, *sft.packing);
  const size_t rows = examples.size();
  pack_rows(examples, *sft.packing);
  if (sft.shuffle_seed) shuffle_packs(examples, random_bits(*sft.shuffle_seed, 1));
  dataset.remarks.push_back(fmt::format("the {} rows of {} make {} packs", rows, dataset.key, count_packs(examples)));
}

}  // namespace

void Dataset::add_to(JobFacts& facts) const {
  if (!reading) return;
  facts.reads_rows = true;
  facts.reads_training_rows |= reading->split == Split::train;
  facts.reads_validation_rows |= reading->split == Split::validation;
  facts.reads_test_rows |= reading->split == Split::test;
  facts.reads_evaluation_rows |= !reading->trains;
  facts.holds_out_rows |= is_held_out;
  facts.reads_named_dataset |= reading->is_named_dataset;
  facts.reads_columns |= reading->form != RowForm::plain;
  facts.reads_conversations |= has_conversations;
  facts.reads_targets |= has_loss;
  facts.may_cut_blocks |= reading->may_cut_blocks;
  facts.joins_lines |= reading->cuts_blocks && reading->form == RowForm::plain;
  if (const std::optional<SftSettings>& sft = reading->sft) {
    facts.packs_rows |= sft->packing.has_value();
    facts.cuts_unpacked_rows |= sft->max_length && !sft->packing && !reading->cuts_blocks;
  }
}

Dataset load_dataset(const DataKeys& keys, const RowSource& source, const RowNeeds& needs) {
  const std::optional<int64_t> limit = source.split ? row_limit(keys, *source.split).stated() : std::nullopt;
  const int64_t most = limit.value_or(Settings::kLargest);
  // Rows that a call brings get a result each.
  const bool may_join = may_cut_blocks(needs) && source.split;
  const std::optional<int64_t> stated =
      may_join ? keys.block_size.stated_up_to(most_positions(needs.spec)) : std::nullopt;
  const bool joins = stated || (may_join && needs.default_block_size && holds_text_alone(keys, source));

  Dataset dataset{.has_loss = true, .has_references = true, .key = source.key, .is_held_out = source.is_held_out};
  dataset.reading = {source.split, source.form, source.is_named_dataset, needs.trains, may_join, joins, needs.sft};
  dataset.kind = needs.kind;
  read_examples(keys, source, needs, joins ? Settings::kLargest : most, joins, dataset);
  if (joins && !stated) {
    int64_t tokens = 0;
    for (const Example& example : dataset.examples) tokens += std::ssize(example.inputs);
    dataset.assumed_block_size = std::clamp<int64_t>(tokens, 2, needs.default_block_size.value());
  }
  if (joins) cut_into_blocks(dataset, stated ? *stated : *dataset.assumed_block_size, most);
  // A script's steps would each have their own counts.
  if (dataset.cut_rows > 0 && needs.targets && (source.split || !needs.trains)) {
    dataset.remarks.push_back(fmt::format("of the {} {} of {}, {} are cut to max_length, which is {}",
                                          dataset.examples.size(), needs.kind == DataKind::pairs ? "answers" : "rows",
                                          dataset.key, dataset.cut_rows, needs.sft.value().max_length.value()));
  }
  if (needs.sft && source.split && needs.kind == DataKind::plain) prepare_as_trl(dataset, *needs.sft, needs.trains);
  const auto has_weights = [](const Example& example) { return !example.token_weights.empty(); };
  if (needs.trains && std::ranges::any_of(dataset.examples, has_weights) &&
      !std::ranges::all_of(dataset.examples, has_weights))
    throw InputError("only some of {} have token_weights; give them to all or to none", source.name);

  for (Example& example : dataset.examples) {
    if (!dataset.has_loss) example.inputs = example.labels = {};
    if (needs.keeps_logits) example.all_inputs = example.inputs;
    align_labels(example, needs.spec);
    if (needs.keeps_logits && needs.spec.encoder) example.all_inputs = example.inputs;
  }
  dataset.has_loss = std::any_of(dataset.examples.begin(), dataset.examples.end(), count_labels);
  if (needs.targets && !needs.keeps_logits && !dataset.has_loss) {
    throw InputError("{} has no label that counts, so there is no loss", source.name);
  }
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

bool holds_token_weights(const RowSource& source) {
  bool holds = false;
  source.read(1, /*verbatim=*/false, [&](const Settings& row) { holds = row.has("token_weights"); });
  return holds;
}

std::string name_rows(const std::vector<Example>& examples, RowIndices rows) {
  constexpr size_t kMostNamed = 32;
  for (int64_t& row : rows) row = examples[row].source_index.value_or(row);
  std::ranges::sort(rows);
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  const size_t named = std::min(rows.size(), kMostNamed);
  return fmt::format("the row{} of index {}{}", rows.size() == 1 ? "" : "s",
                     fmt::join(std::span(rows).first(named), ", "),
                     named < rows.size() ? fmt::format(" and {} more", rows.size() - named) : "");
}

int64_t count_labels(const Example& example) {
  return std::ssize(example.labels) - std::count(example.labels.begin(), example.labels.end(), kIgnoredLabel);
}

}  // namespace partita
