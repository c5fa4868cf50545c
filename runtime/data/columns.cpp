#include "runtime/data/columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/error.h"
#include "runtime/data/row_kinds.h"

namespace partita {
namespace {

std::vector<std::string> names_in(const Settings& row) {
  std::vector<std::string> names;
  for (const auto& item : row.values().items()) names.push_back(item.key());
  return names;
}

void require_column(const Settings& row, const std::string& column, std::string_view chosen_by) {
  if (row.has(column)) return;
  if (row.values().contains(column))
    throw EmptyValue("{}: {} is null or empty; fill it in, or remove the row", row.origin(), column);
  throw InputError("{} has no column \"{}\"; check {} against its columns: {}", row.origin(), column, chosen_by,
                   fmt::join(names_in(row), ", "));
}

// The languages are inside "translation", or else columns themselves.
Settings languages_in(const Settings& row) { return row.has("translation") ? row.section("translation") : row; }

// The key of a language's text among `languages`. NLLB's "eng_Latn" does not lead to the usual "en".
std::string require_language(const Settings& languages, const std::string& code, std::string_view key) {
  std::string name = language_key(languages, code);
  if (languages.values().contains(name)) return name;
  throw InputError(
      "{} has no column \"{}\"; check {} against its columns: {}; or set text_column and target_column to names such "
      "as translation.en",
      languages.origin(), name, key, fmt::join(names_in(languages), ", "));
}

}  // namespace

Columns::Texts Columns::read(const Settings& row) {
  chooser_.look_at(row);
  const bool translates = chooser_.translates();
  Texts texts{chooser_.source_template() ? fill_template(row)
              : translates               ? source_language_in(row)
                                         : text_in(row, chooser_.source(), "text_column"),
              targets_in(row)};
  chooser_.check_left_out(row, texts.source);
  return texts;
}

std::vector<std::string> Columns::targets_in(const Settings& row) const {
  const std::optional<std::string>& target = chooser_.target();
  if (!target) return {};
  const bool translates = chooser_.translates();
  const Settings languages = translates ? languages_in(row) : Settings();
  const Settings& place = translates ? languages : row;
  const std::string column = translates ? language_key(place, *target) : *target;
  if (targets_ == TargetRule::optional && !place.has(column)) return {};
  if (translates) require_language(place, *target, "target_lang");
  require_column(place, column, "target_column");
  refuse_disguised_list(place, column);
  return texts_in(place, column);
}

std::string Columns::text_in(const Settings& row, const std::string& column, std::string_view chosen_by) {
  require_column(row, column, chosen_by);
  refuse_disguised_list(row, column);
  const Json& value = *row.find(column);
  if (value.is_string()) return value;
  if (!is_list_of_texts(value)) {
    row.refuse(column, fmt::format("{} must name text{}", chosen_by,
                                   value.is_object() ? fmt::format(", such as {}.NAME", column) : ""));
  }
  joined_column_ = column;
  return fmt::format("{}", fmt::join(value.get<std::vector<std::string>>(), " "));
}

std::string Columns::source_language_in(const Settings& row) {
  const Settings languages = languages_in(row);
  return text_in(languages, require_language(languages, chooser_.source(), "source_lang"), "source_lang");
}

void Columns::refuse_disguised_list(const Settings& row, const std::string& column) const {
  refuse_messages(row, column, form_);
  if (form_ != RowForm::table) return;
  const auto text = row.require<std::string>(column);
  if ((text.starts_with("['") || text.starts_with("[\"")) && (text.ends_with("']") || text.ends_with("\"]"))) {
    row.refuse(column, "a table cannot say whether that is one text or a list; save the rows as JSON Lines");
  }
}

std::string Columns::fill_template(const Settings& row) {
  const std::string& text = chooser_.source_template().value();
  std::string filled;
  auto rest = text.cbegin();
  for (std::smatch match; std::regex_search(rest, text.cend(), match, placeholder()); rest = match[0].second) {
    filled.append(rest, match[0].first);
    if (!row.has(match.str(1)) && row.values().contains(match.str(1)) && chooser_.may_be_empty(match[1])) continue;
    const bool is_source = match[1] == "text" && !row.values().contains("text");
    filled += is_source && chooser_.translates()
                  ? source_language_in(row)
                  : text_in(row, is_source ? chooser_.source() : match.str(1), "source_template");
  }
  return filled.append(rest, text.cend());
}

}  // namespace partita
