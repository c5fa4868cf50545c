#include "runtime/data/column_names.h"

#include <strings.h>

#include <algorithm>
#include <span>

#include "core/error.h"

namespace partita {
namespace {

constexpr std::array kContextColumns{"context", "passage",       "article", "document", "dialogue", "body",  "text",
                                     "system",  "system_prompt", "history", "choices",  "options",  "schema"};

bool equal_but_for_case(const std::string& one, const std::string& other) {
  return one.size() == other.size() && strcasecmp(one.c_str(), other.c_str()) == 0;
}

// Null if there is none.
const Json* nested_value(const Json& row, std::string path) {
  std::ranges::replace(path, '.', '/');
  if (path.find('~') != std::string::npos) return nullptr;
  const Json::json_pointer pointer("/" + path);
  try {
    return &row.at(pointer);
  } catch (const Json::exception&) {
    return nullptr;
  }
}

// A key takes the first of the names that it matches.
const std::string& spelling_of(const std::string& key, const std::vector<std::string>& names, const Json& row) {
  const auto name = std::ranges::find_if(names, [&](const std::string& each) { return equal_but_for_case(each, key); });
  return name == names.end() || row.contains(*name) ? key : *name;
}

std::optional<Settings> respelled(const Settings& row, const std::vector<std::string>& names) {
  const Json& values = row.values();
  std::optional<Json> changed;
  for (const auto& item : values.items()) {
    const std::string& name = spelling_of(item.key(), names, values);
    if (name == item.key()) continue;
    if (!changed) changed = values;
    if (changed->contains(name)) {
      throw InputError("{} has several columns that are {} in some letter case; name one exactly", row.origin(),
                       quote(name));
    }
    // The order of the columns may decide which is the source.
    Json::object_t renamed;
    for (const auto& each : changed->items()) {
      renamed.emplace_back(each.key() == item.key() ? name : each.key(), each.value());
    }
    changed = std::move(renamed);
  }
  for (const std::string& name : names) {
    const Json* nested = name.find('.') == std::string::npos ? nullptr : nested_value(values, name);
    if (nested == nullptr) continue;
    if (!changed) changed = values;
    changed->emplace(name, Json(*nested));
  }
  return changed ? std::optional<Settings>({*std::move(changed), row.origin()}) : std::nullopt;
}

}  // namespace

ColumnRole role_of(const std::string& column) {
  const auto is_in = [&](const auto& names) { return std::ranges::count(names, column) > 0; };
  if (is_in(kPromptColumns)) return ColumnRole::prompt;
  if (is_in(kInputColumns) || is_in(kContextColumns)) return ColumnRole::context;
  if (is_in(kStandardTargets) || is_in(kAnswerColumns)) return ColumnRole::target;
  if (column.size() >= 64) return ColumnRole::unknown;  // std::regex recurses once for each character
  // pandas saves its index with no name, and reads that back as "Unnamed: 0".
  static const std::regex id("|(.*[_ ])?(id|idx|index)|unnamed: 0", std::regex::icase);
  static const std::regex metadata(
      "meta.*|(.*[_ ])?(uuid|url|uri|link|path|file|filename|name|title|subject|description|note|keyword|tag|label|"
      "class|category|categories|topic|genre|section|type|kind|split|set|subset|dataset|dump|domain|source|src|origin|"
      "language|lang|license|licence|author|publisher|date|time|timestamp|created|updated|at|version|score)s?",
      std::regex::icase);
  if (std::regex_match(column, id)) return ColumnRole::id;
  return std::regex_match(column, metadata) ? ColumnRole::metadata : ColumnRole::unknown;
}

std::vector<std::string> texts_in(const Settings& row, const std::string& column) {
  const Json value = row.has(column) ? *row.find(column) : Json();
  const Json list = value.is_array() ? value : Json::array({value});
  if (!is_list_of_texts(list)) row.refuse(column, "it must be text, or a list of texts");
  return list.get<std::vector<std::string>>();
}

std::string language_key(const Settings& row, const std::string& code) {
  return row.values().contains(code) ? code : code.substr(0, code.find('_'));
}

bool is_translation(const Settings& row, const std::optional<std::string>& source,
                    const std::optional<std::string>& target) {
  const auto has_column = [&](const std::optional<std::string>& code) {
    if (!code) return false;
    const std::string name = language_key(row, *code);
    return row.values().contains(name) && role_of(name) != ColumnRole::id;  // which is also Indonesian's code
  };
  const Json* nested = row.find("translation");
  return ((source || target) && nested != nullptr && nested->is_object()) || has_column(source) || has_column(target);
}

bool is_list_of_texts(const Json& value) {
  return value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string));
}

const std::regex& placeholder() {
  static const std::regex pattern(R"(\{([A-Za-z_][\w .-]{0,99})\})");
  return pattern;
}

std::vector<std::string> columns_in_template(const std::string& text) {
  return {std::sregex_token_iterator(text.begin(), text.end(), placeholder(), 1), std::sregex_token_iterator()};
}

ColumnNames column_names(const DataKeys& keys) {
  ColumnNames names;
  for (const TextKey* key : {&keys.text_column, &keys.dataset_text_field, &keys.source_lang}) {
    if (*key) names.sources.push_back(key->value());
  }
  for (const TextKey* key : {&keys.target_column, &keys.target_lang}) {
    if (*key) names.others.push_back(key->value());
  }
  std::ranges::copy(columns_in_template(keys.source_template.stated().value_or("")), std::back_inserter(names.sources));
  names.confirms = [stated = names](const std::string& name) {
    const auto is_same = [&](const std::string& each) { return equal_but_for_case(each, name); };
    const ColumnRole role = role_of(name);
    return role == ColumnRole::id || role == ColumnRole::metadata || std::ranges::any_of(stated.sources, is_same) ||
           std::ranges::any_of(stated.others, is_same);
  };
  const auto add_usual = [&](std::vector<std::string>& list, const std::string& name) {
    const auto is_same = [&](const std::string& each) { return equal_but_for_case(each, name); };
    if (std::ranges::none_of(names.sources, is_same) && std::ranges::none_of(names.others, is_same)) {
      list.push_back(name);
    }
  };
  for (const char* name : {"text", "prompt", "input_ids"}) add_usual(names.sources, name);
  const auto add_others = [&](std::span<const char* const> usual) {
    for (const char* name : usual) add_usual(names.others, name);
  };
  add_others(std::array{"translation", "labels", "attention_mask", "completion_mask", "assistant_masks"});
  add_others(std::array{"messages", "conversations", "conversation", "tools", "chat_template_kwargs"});
  if (is_dpo(keys.method)) add_others(std::array{"chosen", "rejected", "prompt_ids", "chosen_ids", "rejected_ids"});
  add_others(kPromptColumns);
  add_others(kInputColumns);
  add_others(kSourceColumns);
  add_others(kContextColumns);
  add_others(kStandardTargets);
  add_others(kAnswerColumns);
  for (const auto& [source, target] : kSummaryColumns) {
    add_usual(names.others, source);
    add_usual(names.others, target);
  }
  return names;
}

RowVisitor with_names(ColumnNames names, RowVisitor visit) {
  std::vector<std::string> all = std::move(names.sources);
  all.insert(all.end(), names.others.begin(), names.others.end());
  return [all = std::move(all), visit = std::move(visit)](const Settings& row) {
    const std::optional<Settings> changed = respelled(row, all);
    visit(changed ? *changed : row);
  };
}

}  // namespace partita
