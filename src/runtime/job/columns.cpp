#include "runtime/job/columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <regex>
#include <utility>

#include "core/error.h"

namespace partita {
namespace {

// Of the data sets that transformers' summarization example knows by name.
constexpr std::array<std::pair<const char*, const char*>, 10> kSummaryColumns{{{"article", "highlights"},
                                                                               {"article", "abstract"},
                                                                               {"article", "summary"},
                                                                               {"body", "summary"},
                                                                               {"description", "abstract"},
                                                                               {"dialogue", "summary"},
                                                                               {"document", "summary"},
                                                                               {"extract_text", "summary_text"},
                                                                               {"maintext", "description"},
                                                                               {"review_body", "review_title"}}};

const std::regex& placeholder() {
  static const std::regex pattern(R"(\{([A-Za-z_][\w .-]{0,99})\})");
  return pattern;
}

std::vector<std::string> names_in(const Settings& row) {
  std::vector<std::string> names;
  for (const auto& item : row.values().items()) names.push_back(item.key());
  return names;
}

void require_column(const Settings& row, const std::string& column, std::string_view chosen_by) {
  if (row.values().contains(column)) return;
  throw InputError("{} has no column \"{}\"; check {} against its columns: {}", row.origin(), column, chosen_by,
                   fmt::join(names_in(row), ", "));
}

std::string text_in(const Settings& row, const std::string& column, std::string_view chosen_by) {
  require_column(row, column, chosen_by);
  if (!row.values()[column].is_string()) row.refuse(column, fmt::format("{} must name text", chosen_by));
  return row.require<std::string>(column);
}

// transformers' translation example reads "en_XX" as "en".
std::string language_key(const Settings& translation, const std::string& code) {
  return translation.has(code) ? code : code.substr(0, code.find('_'));
}

std::string source_language_in(const Settings& row, const std::string& code) {
  const Settings translation = row.section("translation");
  return text_in(translation, language_key(translation, code), "source_lang");
}

}  // namespace

std::vector<std::string> texts_in(const Settings& row, const std::string& column) {
  const Json value = row.has(column) ? *row.find(column) : Json();
  const Json list = value.is_array() ? value : Json::array({value});
  if (list.empty() || !std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_string(); })) {
    row.refuse(column, "it must be text, or a list of texts");
  }
  return list.get<std::vector<std::string>>();
}

Columns::Columns(const LayeredSettings& job, bool plain, Targets targets)
    : targets_(targets),
      template_(job["source_template"].text()),
      translates_(!plain && (job["source_lang"] || job["target_lang"])) {
  if (template_ && !std::regex_search(*template_, placeholder())) {
    job["source_template"].refuse("it must name a column in braces, such as {text}");
  }
  if (translates_) {
    source_ = job.require("source_lang");
    target_ = targets != Targets::optional ? job.require("target_lang") : job["target_lang"].text();
  } else if (!plain) {
    source_ = job["text_column"].text();
    target_ = job.any_of({"target_column", "summary_column"}).text();
  }
}

std::string Columns::source(const Settings& row) {
  choose_from(row);
  if (template_) return fill_template(row);
  return translates_ ? source_language_in(row, *source_) : text_in(row, *source_, "text_column");
}

std::vector<std::string> Columns::targets(const Settings& row) {
  choose_from(row);
  if (!target_) return {};
  const Settings place = translates_ ? row.section("translation") : row;
  const std::string column = translates_ ? language_key(place, *target_) : *target_;
  if (targets_ == Targets::optional && !place.has(column)) return {};
  require_column(place, column, translates_ ? "target_lang" : "target_column");
  return texts_in(place, column);
}

void Columns::choose_from(const Settings& row) {
  if (translates_ && !row.has("translation")) {
    throw InputError("{} has no column \"translation\", which source_lang and target_lang look in", row.origin());
  }
  if (std::exchange(chosen_, true) || translates_) return;
  if (row.has("translation") && !source_ && !target_ && !row.has("text")) {
    throw InputError("{} holds a translation; set source_lang and target_lang", row.origin());
  }
  const auto take_first = [&](std::optional<std::string>& column, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (!column && row.has(name) && source_ != name && target_ != name) column = name;
    }
  };
  for (const auto& [source, target] : kSummaryColumns) {
    if (source_ || target_ || row.has("text") || row.has("prompt") || !row.has(source) || !row.has(target)) continue;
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
  // Position decides only when it leaves no column over: an id column must not be taken for the text.
  const size_t wanted = (source_ ? 0 : 1) + (target_ || (targets_ != Targets::required && free.size() == 1) ? 0 : 1);
  if (wanted == 0) return;
  if (free.size() != wanted) {
    throw InputError("{} has the columns {}; set text_column and target_column to say which hold source and target",
                     row.origin(), fmt::join(names_in(row), ", "));
  }
  if (!target_ && (source_ || wanted == 2)) target_ = free.back();
  if (!source_) source_ = free.front();
}

// {text} is the source column, whatever its name, unless the row has a column called so.
std::string Columns::fill_template(const Settings& row) const {
  std::string filled;
  auto rest = template_->cbegin();
  for (std::smatch match; std::regex_search(rest, template_->cend(), match, placeholder()); rest = match[0].second) {
    filled.append(rest, match[0].first);
    const bool is_source = match[1] == "text" && !row.has("text");
    filled += is_source && translates_ ? source_language_in(row, *source_)
                                       : text_in(row, is_source ? *source_ : match.str(1), "source_template");
  }
  return filled.append(rest, template_->cend());
}

}  // namespace partita
