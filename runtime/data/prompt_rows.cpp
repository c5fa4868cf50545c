#include "runtime/data/prompt_rows.h"

#include <algorithm>

#include "core/error.h"
#include "runtime/data/column_names.h"
#include "runtime/data/row_kinds.h"

namespace partita {

PromptReader::PromptReader(const DataKeys& keys, const RowNeeds& needs, RowForm form)
    : keys_(keys),
      language_(Languages(keys, needs.tokenizer).source()),
      names_(column_names(keys)),
      form_(form),
      reader_(keys, needs, form, /*joined=*/false) {
  if (keys.target_column)
    keys.target_column.refuse("grpo has no target; a reward function gets every column by its name");
}

Settings PromptReader::prompt_alone(const Settings& row) const {
  std::vector<std::string> columns = columns_in_template(keys_.source_template.stated().value_or(""));
  if (keys_.text_column) columns.push_back(keys_.text_column.value());
  if (language_ && is_translation(row, language_, {}))
    columns.insert(columns.end(), {"translation", language_key(row, *language_)});
  if (columns.empty() || form_ == RowForm::plain) {
    std::vector<std::string> usual{"input_ids"};
    usual.insert(usual.end(), kPromptColumns.begin(), kPromptColumns.end());
    usual.insert(usual.end(), {"messages", "conversations", "text"});
    const auto found =
        std::ranges::find_if(usual, [&](const std::string& name) { return row.values().contains(name); });
    if (found == usual.end())
      throw InputError("{} has no column prompt; name the prompt's column with text_column", row.origin());
    columns = {*found};
    if (*found == "input_ids") columns.emplace_back("attention_mask");
  }
  Json kept = Json::object();
  for (const auto& [name, value] : row.values().items()) {
    const bool shapes_turns = name == "tools" || name == "chat_template_kwargs" || name == "system";
    if (shapes_turns || std::ranges::count(columns, name) > 0) kept[name] = value;
  }
  return {std::move(kept), row.origin()};
}

PromptReader::Begun PromptReader::begin(const Settings& row) {
  refuse_images(row);
  RowReader::Begun prompt;
  with_names(names_, [&](const Settings& respelled) { prompt = reader_.begin(prompt_alone(respelled)); })(row);
  return {std::move(prompt), row.values()};
}

std::pair<RowReader::Result, PromptRow> PromptReader::finish(Begun row) const {
  const std::string origin = row.first.origin;
  RowReader::Result result = reader_.finish(std::move(row.first));
  Example& example = result.example;
  if (std::ssize(example.source) + example.max_new_tokens > kLongestRow) {
    throw InputError(
        "{}: the prompt and its completion may have {} tokens, and the limit is {}; lower max_completion_length",
        origin, std::ssize(example.source) + example.max_new_tokens, kLongestRow);
  }
  result.has_target = false;

  PromptRow described{.prompt = result.is_conversation ? std::move(result.prompt_turns)
                                : example.input        ? Json(*example.input)
                                                       : Json(example.source),
                      .columns = std::move(row.second),
                      .is_conversation = result.is_conversation};
  for (const char* own : {"prompt", "completion", "completion_ids"}) described.columns.erase(own);
  return {std::move(result), std::move(described)};
}

}  // namespace partita
