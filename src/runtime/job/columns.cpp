#include "runtime/job/columns.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <regex>

#include "core/error.h"

namespace partita {
namespace {

const std::regex& placeholder() {
  static const std::regex pattern(R"(\{([A-Za-z_][\w .-]{0,99})\})");
  return pattern;
}

std::vector<std::string> names_in(const Settings& row) {
  std::vector<std::string> names;
  for (const auto& item : row.values().items()) names.push_back(item.key());
  return names;
}

std::string text_in(const Settings& row, const std::string& column, std::string_view chosen_by) {
  if (!row.values().contains(column)) {
    throw InputError("{} has no column \"{}\"; check {} against its columns: {}", row.origin(), column, chosen_by,
                     fmt::join(names_in(row), ", "));
  }
  if (!row.values()[column].is_string()) row.refuse(column, fmt::format("{} must name text", chosen_by));
  return row.require<std::string>(column);
}

// transformers' translation example reads "en_XX" as "en".
std::string language_in(const Settings& translation, const std::string& code, std::string_view chosen_by) {
  return text_in(translation, translation.has(code) ? code : code.substr(0, code.find('_')), chosen_by);
}

}  // namespace

Columns::Columns(const LayeredSettings& job)
    : template_(job["source_template"].text()), translates_(job["source_lang"] || job["target_lang"]) {
  if (template_ && !std::regex_search(*template_, placeholder())) {
    job["source_template"].refuse("it must name a column in braces, such as {text}");
  }
  source_ = translates_ ? job.require("source_lang") : job["text_column"].text();
  target_ = translates_ ? job.require("target_lang") : job.any_of({"target_column", "summary_column"}).text();
}

std::string Columns::source(const Settings& row) {
  choose_from(row);
  if (template_) return fill_template(row);
  return translates_ ? language_in(row.section("translation"), *source_, "source_lang")
                     : text_in(row, *source_, "text_column");
}

std::string Columns::target(const Settings& row) {
  choose_from(row);
  return translates_ ? language_in(row.section("translation"), *target_, "target_lang")
                     : text_in(row, *target_, "target_column");
}

void Columns::choose_from(const Settings& row) {
  if (translates_ && !row.has("translation")) {
    throw InputError("{} has no column \"translation\", which source_lang and target_lang look in", row.origin());
  }
  if (source_ && target_) return;
  if (row.has("translation") && !source_ && !target_ && !row.has("text")) {
    throw InputError("{} holds a translation; set source_lang and target_lang", row.origin());
  }
  std::vector<std::string> free = names_in(row);
  if (!source_ && row.has("text") && target_ != "text") source_ = "text";
  if (!target_ && row.has("summary") && source_ != "summary") target_ = "summary";
  std::erase_if(free, [&](const std::string& name) { return name == source_ || name == target_; });
  // Position decides only when it leaves no column over: an id column must not be taken for the text.
  const size_t wanted = (source_ ? 0 : 1) + (target_ ? 0 : 1);
  if (!source_ && template_ && target_) source_ = "text";
  if (source_ && target_) return;
  if (free.size() != wanted) {
    throw InputError("{} has the columns {}; set text_column and target_column to say which hold source and target",
                     row.origin(), fmt::join(names_in(row), ", "));
  }
  if (!source_) source_ = free.front();
  if (!target_) target_ = free.back();
}

// {text} is the source column, whatever its name, unless the row has a column called so.
std::string Columns::fill_template(const Settings& row) const {
  std::string filled;
  auto rest = template_->cbegin();
  for (std::smatch match; std::regex_search(rest, template_->cend(), match, placeholder()); rest = match[0].second) {
    filled.append(rest, match[0].first);
    const bool is_source = match[1] == "text" && !row.has("text");
    filled += is_source && translates_ ? language_in(row.section("translation"), *source_, "source_lang")
                                       : text_in(row, is_source ? *source_ : match.str(1), "source_template");
  }
  return filled.append(rest, template_->cend());
}

}  // namespace partita
