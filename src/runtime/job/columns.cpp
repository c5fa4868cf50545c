#include "runtime/job/columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "runtime/job/column_names.h"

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

bool is_list_of_texts(const Json& value) {
  return value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string));
}

// pandas saves its index with no name, and reads that back as "Unnamed: 0".
bool names_an_id(const std::string& column) {
  static const std::regex id("|(.*[_ ])?(id|idx|index)|unnamed: 0", std::regex::icase);
  return column.size() < 64 && std::regex_match(column, id);  // std::regex recurses once for each character
}

// The languages are inside "translation", or else columns themselves.
Settings languages_in(const Settings& row) { return row.has("translation") ? row.section("translation") : row; }

// transformers' translation example reads "en_XX" as "en".
std::string language_key(const Settings& translation, const std::string& code) {
  return translation.values().contains(code) ? code : code.substr(0, code.find('_'));
}

}  // namespace

std::vector<std::string> texts_in(const Settings& row, const std::string& column) {
  const Json value = row.has(column) ? *row.find(column) : Json();
  const Json list = value.is_array() ? value : Json::array({value});
  if (!is_list_of_texts(list)) row.refuse(column, "it must be text, or a list of texts");
  return list.get<std::vector<std::string>>();
}

Columns::Columns(const LayeredSettings& job, RowForm form, Targets targets)
    : form_(form),
      targets_(targets),
      template_(job["source_template"].text()),
      translates_(form != RowForm::plain && (job["source_lang"] || job["target_lang"])) {
  if (template_ && !std::regex_search(*template_, placeholder())) {
    job["source_template"].refuse("it must name a column in braces, such as {text}");
  }
  if (translates_) {
    source_ = job.require("source_lang");
    target_ = targets != Targets::optional ? job.require("target_lang") : job["target_lang"].text();
  } else if (form != RowForm::plain) {
    source_ = job["text_column"].text();
    target_ = job.any_of({"target_column", "summary_column"}).text();
  }
}

std::string Columns::source(const Settings& row) {
  choose_from(row);
  if (template_) return fill_template(row);
  return translates_ ? source_language_in(row) : text_in(row, *source_, "text_column");
}

std::vector<std::string> Columns::targets(const Settings& row) {
  choose_from(row);
  if (!target_) return {};
  const Settings place = translates_ ? languages_in(row) : row;
  const std::string column = translates_ ? language_key(place, *target_) : *target_;
  if (targets_ == Targets::optional && !place.has(column)) return {};
  require_column(place, column, translates_ ? "target_lang" : "target_column");
  refuse_spelled_list(place, column);
  return texts_in(place, column);
}

std::string Columns::text_in(const Settings& row, const std::string& column, std::string_view chosen_by) {
  require_column(row, column, chosen_by);
  refuse_spelled_list(row, column);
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
  return text_in(languages, language_key(languages, *source_), "source_lang");
}

void Columns::refuse_spelled_list(const Settings& row, const std::string& column) const {
  if (form_ != RowForm::table) return;
  const auto text = row.require<std::string>(column);
  if ((text.starts_with("['") || text.starts_with("[\"")) && (text.ends_with("']") || text.ends_with("\"]"))) {
    row.refuse(column, "a table cannot say whether that is one text or a list; save the rows as JSON Lines");
  }
}

void Columns::choose_from(const Settings& row) {
  if (translates_ && !row.has("translation") && !row.values().contains(language_key(row, *source_))) {
    throw InputError("{} has no column \"translation\", which source_lang and target_lang look in", row.origin());
  }
  if (std::exchange(chosen_, true) || translates_) return;
  if (row.has("translation") && !source_ && !target_ && !row.has("text")) {
    throw InputError("{} holds a translation; set source_lang and target_lang", row.origin());
  }
  const auto holds = [&](const char* name) { return row.values().contains(name); };
  const auto take_first = [&](std::optional<std::string>& column, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (!column && holds(name) && source_ != name && target_ != name) column = name;
    }
  };
  for (const auto& [source, target] : kSummaryColumns) {
    if (source_ || target_ || holds("text") || holds("prompt") || !holds(source) || !holds(target)) continue;
    source_ = source;
    target_ = target;
  }
  take_first(source_, {"text", "prompt"});
  take_first(target_, {"summary", "target", "completion"});
  if (targets_ != Targets::required && (source_ || template_)) {
    source_ = source_.value_or("text");
    return;
  }

  std::vector<std::string> free = names_in(row);
  std::erase_if(free, [&](const std::string& name) { return name == source_ || name == target_; });
  if (!source_ && template_ && target_) source_ = "text";
  // Position decides only when it leaves no column over, and takes no id for a text.
  const size_t wanted = (source_ ? 0 : 1) + (target_ || (targets_ != Targets::required && free.size() == 1) ? 0 : 1);
  if (wanted == 0) return;
  if (free.size() != wanted || std::ranges::any_of(free, names_an_id)) {
    throw InputError("{} has the columns {}; set text_column and target_column to say which hold source and target",
                     row.origin(), fmt::join(names_in(row), ", "));
  }
  if (!target_ && (source_ || wanted == 2)) target_ = free.back();
  if (!source_) source_ = free.front();
}

// {text} is the source column, whatever its name, unless the row has a column called so.
std::string Columns::fill_template(const Settings& row) {
  std::string filled;
  auto rest = template_->cbegin();
  for (std::smatch match; std::regex_search(rest, template_->cend(), match, placeholder()); rest = match[0].second) {
    filled.append(rest, match[0].first);
    const bool is_source = match[1] == "text" && !row.values().contains("text");
    filled += is_source && translates_ ? source_language_in(row)
                                       : text_in(row, is_source ? *source_ : match.str(1), "source_template");
  }
  return filled.append(rest, template_->cend());
}

}  // namespace partita
