#include "runtime/data/dataset.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "comm/packing.h"
#include "core/random.h"
#include "io/checkpoint/block_file.h"

namespace partita {

void DataFacts::add_to(JobFacts& facts) const {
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

void RowChecksums::add(const Example& example) {
  if (added_++ % run_length() == 0) of_runs_.emplace_back();
  for (const TokenIds* ids : {&example.source, &example.inputs, &example.labels}) {
    of_all_ = checksum_of(of_all_.append(reinterpret_cast<const char*>(ids->data()), std::span(*ids).size_bytes()));
    of_runs_.back().add(*ids);
  }
  for (const std::string& reference : example.references) of_runs_.back().add(reference);
}

int64_t RowChecksums::run_length() const {
  constexpr int64_t kRuns = 256;
  return ceil_div(rows_, kRuns);
}

StoredDataset StoredDataset::of(const Dataset& data) {
  ExampleWriter writer;
  RowChecksums checksums(std::ssize(data.examples));
  for (size_t row = 0; row < data.examples.size(); ++row) {
    writer.add(ExampleRecord::of(data.examples[row], data.prompts.empty() ? "" : pack(data.prompts[row])));
    checksums.add(data.examples[row]);
  }
  return {data, writer.finish(), std::move(checksums)};
}

Dataset StoredDataset::take(const RowIndices& rows) const {
  Dataset data{*this};
  for (const int64_t row : rows) {
    std::string note;
    data.examples.push_back(examples.at(row, &note));
    if (kind == DataKind::prompts) data.prompts.push_back(unpack<PromptRow>(std::move(note)));
  }
  return data;
}

Dataset StoredDataset::whole() const { return take(first_rows(examples.size())); }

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
