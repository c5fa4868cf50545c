#include "runtime/job/column_names.h"

#include <strings.h>

#include <algorithm>

#include "core/error.h"

namespace partita {
namespace {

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

const std::regex& placeholder() {
  static const std::regex pattern(R"(\{([A-Za-z_][\w .-]{0,99})\})");
  return pattern;
}

ColumnNames column_names(const LayeredSettings& job) {
  const Json keys = job.merged();
  ColumnNames names;
  const auto add = [&](std::vector<std::string>& list, std::initializer_list<const char*> naming_keys) {
    for (const char* key : naming_keys) {
      if (keys.contains(key) && keys[key].is_string()) list.push_back(keys[key]);
    }
  };
  add(names.sources, {"text_column", "source_lang"});
  add(names.others, {"target_column", "summary_column", "target_lang"});
  std::vector<std::string> templates;
  add(templates, {"source_template"});
  for (const std::string& text : templates) {
    for (std::sregex_iterator match(text.begin(), text.end(), placeholder()), end; match != end; ++match) {
      names.sources.push_back(match->str(1));
    }
  }
  const auto add_usual = [&](std::vector<std::string>& list, const std::string& name) {
    const auto is_same = [&](const std::string& each) { return equal_but_for_case(each, name); };
    if (std::ranges::none_of(names.sources, is_same) && std::ranges::none_of(names.others, is_same)) {
      list.push_back(name);
    }
  };
  for (const char* name : {"text", "prompt", "input_ids"}) add_usual(names.sources, name);
  for (const char* name : {"target", "completion", "translation", "labels", "attention_mask"}) {
    add_usual(names.others, name);
  }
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
