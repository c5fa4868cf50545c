#include "runtime/data/example_reading.h"

#include "runtime/data/column_names.h"
#include "runtime/data/pair_rows.h"

namespace partita {
namespace {

// What a row's task finds out beside an example.
struct Findings {
  bool source_is_cut;
  bool target_is_cut;
  bool row_is_cut;
  bool reaches_position_limit;
  bool has_target;
  bool has_completion;
  bool is_conversation;
  bool has_references;
};
using RowExamples = std::vector<std::pair<Findings, ExampleRecord>>;

RowExamples::value_type record_of(RowReader::Result result, int64_t index, bool keeps_texts, std::string note = "") {
  Example& example = result.example;
  const Findings findings{result.source_is_cut,          result.target_is_cut,       result.row_is_cut,
                          result.reaches_position_limit, result.has_target,          result.has_completion,
                          result.is_conversation,        !example.references.empty()};
  example.source_index = index;
  if (!keeps_texts) {
    example.input.reset();
    example.references.clear();
  }
  return {findings, ExampleRecord::of(example, std::move(note))};
}

void count_example(const Findings& findings, DataFacts& facts) {
  ++facts.example_count;
  facts.cut_sources += findings.source_is_cut ? 1 : 0;
  facts.cut_targets += findings.target_is_cut ? 1 : 0;
  facts.cut_rows += findings.row_is_cut ? 1 : 0;
  facts.reaches_position_limit |= findings.reaches_position_limit;
  facts.has_loss &= findings.has_target;
  facts.has_completions |= findings.has_completion;
  facts.has_conversations |= findings.is_conversation;
  facts.has_references &= findings.has_references;
}

// Each begins a row, and returns the task that finishes it.
RowTasks::Task task_of(RowReader& reader, const Settings& row, int64_t index, bool keeps_texts) {
  return [&reader, begun = reader.begin(row), index, keeps_texts]() mutable {
    return pack(RowExamples{record_of(reader.finish(std::move(begun)), index, keeps_texts)});
  };
}

RowTasks::Task task_of(PairReader& reader, const Settings& row, int64_t index) {
  return [&reader, begun = reader.begin(row), index]() mutable {
    RowExamples halves;
    if (std::optional<PairReader::Pair> pair = reader.finish(std::move(begun))) {
      for (RowReader::Result& half : *pair) halves.push_back(record_of(std::move(half), index, /*keeps_texts=*/false));
    }
    return pack(std::move(halves));
  };
}

RowTasks::Task task_of(PromptReader& reader, const Settings& row, int64_t index, bool keeps_texts) {
  return [&reader, begun = reader.begin(row), index, keeps_texts]() mutable {
    auto [result, described] = reader.finish(std::move(begun));
    return pack(RowExamples{record_of(std::move(result), index, keeps_texts, pack(std::move(described)))});
  };
}

}  // namespace

// As transformers' summarization example does, training passes over a row that lacks a value. Any other row has a
// result, and so must be whole.
void read_examples(const DataKeys& keys, const RowSource& source, const RowNeeds& needs, int64_t most, bool joins,
                   ReadingTeam& team, const Checksum& settings, DataFacts& facts, ExampleWriter* writer) {
  RowReader reader(keys, needs, source.form, joins || divides_rows(needs.sft));
  std::optional<PairReader> pairs;
  std::optional<PromptReader> prompts;
  if (needs.kind == DataKind::pairs) pairs.emplace(keys, needs, source.form);
  if (needs.kind == DataKind::prompts) prompts.emplace(keys, needs, source.form);
  int64_t without_answers = 0;
  RowTasks tasks(team, settings, [&](std::string bytes) {
    const auto examples = unpack<RowExamples>(std::move(bytes));
    without_answers += examples.empty() ? 1 : 0;
    for (const auto& [findings, record] : examples) {
      count_example(findings, facts);
      if (writer != nullptr) writer->add(record);
    }
  });
  int64_t rows = 0;
  std::string first_lack;
  const auto read = [&](const Settings& row) {
    const int64_t index = rows++;
    try {
      tasks.add(row, prompts ? task_of(*prompts, row, index, !needs.trains)
                     : pairs ? task_of(*pairs, row, index)
                             : task_of(reader, row, index, !needs.trains));
    } catch (const EmptyValue& lack) {
      if (!needs.trains || !source.split) throw;
      if (facts.skipped_rows++ == 0) first_lack = lack.what();
    }
  };
  const bool verbatim = joins && source.form == RowForm::plain && keys.keep_linebreaks.value();
  int64_t empty_rows = 0;
  try {
    // A reward function gets each column under its own spelling.
    empty_rows = source.read(most, verbatim, prompts ? RowVisitor(read) : with_names(column_names(keys), read));
  } catch (const InputError&) {
    tasks.finish();  // an earlier row's error comes first
    throw;
  }
  tasks.finish();
  if (facts.example_count == 0 && without_answers > 0)
    throw InputError("every prompt of {} fills max_length, and leaves no room for its answers; raise it", source.key);
  if (facts.example_count == 0) throw InputError("{}", first_lack.empty() ? source.name + " has no rows" : first_lack);

  const auto count = [](int64_t rows) { return fmt::format("{} row{}", rows, rows == 1 ? "" : "s"); };
  std::vector<std::string>& remarks = facts.remarks;
  if (!source.remark.empty()) remarks.push_back(source.remark);
  if (const std::string columns = reader.columns().describe(); !columns.empty()) {
    remarks.push_back(fmt::format("in {}, {}", source.key, columns));
  }
  if (!reader.id_keys().empty())
    remarks.push_back(fmt::format("in {}, the tokens and labels come from {} alone", source.key, reader.id_keys()));
  if (empty_rows > 0) remarks.push_back(fmt::format("skipped {} of {} for being empty", count(empty_rows), source.key));
  if (!first_lack.empty()) {
    remarks.push_back(fmt::format("skipped {} of {} for lacking a value; the first is {}", count(facts.skipped_rows),
                                  source.key, first_lack));
  }
  if (without_answers > 0)
    remarks.push_back(
        fmt::format("skipped {} of {} for a prompt that fills max_length", count(without_answers), source.key));
  facts.skipped_rows += empty_rows + without_answers;
  if (const auto& column = reader.columns().joined_column()) {
    if (facts.example_count == 1 && most > 1) {
      throw InputError("{} has one row, whose {} is a list; if those are rows, give each an object of its own",
                       source.name, *column);
    }
    remarks.push_back(fmt::format("{} holds lists of texts in {}, which are joined with spaces", *column, source.key));
  }
}

}  // namespace partita
