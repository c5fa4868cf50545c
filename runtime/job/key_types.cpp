#include "runtime/job/key_types.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "io/config_file.h"

namespace partita {
namespace {

template <typename Value>
std::string default_text(const std::optional<Value>& value) {
  return value ? fmt::format("{}", *value) : "";
}

std::string list_choices(std::string_view choices) {
  const std::vector<std::string_view> words = split_words(choices);
  return words.empty() ? "" : fmt::format("{} or {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back());
}

// A part of a value, with the origin and name of the whole.
Settings part_of(const Setting& whole, const Json& part) { return {{{whole.key(), part}}, whole.origin()}; }

}  // namespace

KeyForm SwitchType::form() const { return {"switch", default_text(by_default)}; }

KeyForm IntegerType::form() const { return {"whole number", default_text(by_default)}; }

double NumberType::read(const Setting& setting) const {
  const double number = setting.number().value();
  if (is_under_most && (number < least || number >= most)) {
    setting.refuse(fmt::format("it must be at least {}, and under {}", least, most));
  }
  return (is_positive ? setting.positive(most) : setting.number(least, most)).value();
}

KeyForm NumberType::form() const { return {"number", default_text(by_default)}; }

std::string TextType::read(const Setting& setting) const {
  return takes_number && setting.value().is_number() ? setting.value().dump() : setting.text().value();
}

std::string_view ChoiceType::read(const Setting& setting) const {
  const std::vector<std::string_view> words = split_words(choices);
  const Json value = plain_value(setting.value());
  if (value == false && std::ranges::count(words, "no") > 0) return "no";
  if (arity() == Arity::optional_boolean && !value.is_string() && !value.is_null())
    return setting.flag().value() ? "true" : "false";
  return setting.choice(words).value();
}

KeyForm ChoiceType::form() const { return {"one of", default_text(by_default), list_choices(choices)}; }

SwitchOrTextType::Value SwitchOrTextType::read(const Setting& setting) const {
  const Json value = plain_value(setting.value());
  return value.is_boolean() || value.is_null() ? Value{value == true} : Value{true, setting.text()};
}

WordsType::Value WordsType::read(const Setting& setting) const {
  Value words;
  for (const std::string& text : setting.texts()) {
    for (const std::string_view word : split_words(text)) {
      const Settings one = part_of(setting, word);
      words.emplace_back(choices.empty() ? word : Setting(one, setting.key()).choice(split_words(choices)).value());
    }
  }
  return words;
}

KeyForm WordsType::form() const { return {choices.empty() ? "list of words" : "list of", "", list_choices(choices)}; }

FilesType::Value FilesType::read(const Setting& setting) const {
  const Json& value = setting.value();
  const Json list =
      value.is_string() ? Json::parse(value.get<std::string>(), nullptr, /*allow_exceptions=*/false) : value;
  if (!list.is_array()) return {setting.text().value()};
  if (list.empty() || !std::ranges::all_of(list, &Json::is_string))
    setting.refuse("it must be a file, or a list of files");
  return list;
}

NamedFilesType::Value NamedFilesType::read(const Setting& setting) const {
  const Json& value = setting.value();
  const bool has_names = value.is_object() || (value.is_string() && value.get<std::string>().starts_with('{'));
  if (value.is_array()) setting.refuse(R"(several files need a name each, as {"news": "a.jsonl", "chat": "b.jsonl"})");
  if (!has_names) return {{"", setting.text().value()}};
  const Settings named = read_inline_config(setting);
  Value files;
  for (const auto& [name, path] : named.members()) {
    if (name.empty()) setting.refuse("each file needs a name");
    files.push_back({std::string(name), path.text()});
  }
  if (files.empty()) setting.refuse("it must name at least one file");
  return files;
}

NumbersType::Value NumbersType::read(const Setting& setting) const {
  Json items = plain_value(setting.value());
  if (items.is_string()) items = split_words(setting.text().value());
  Value numbers;
  for (const Json& item : items) {
    const Json number = plain_value(item);
    if (!number.is_number() || !std::isfinite(number.get<double>())) setting.refuse("it must be a list of numbers");
    numbers.push_back(number);
  }
  return numbers;
}

IdListsType::Value IdListsType::read(const Setting& setting) const {
  Value lists;
  for (const Json& list : plain_value(setting.value())) {
    if (!list.is_array() || list.empty()) setting.refuse("it must hold lists of ids, as [[5], [8, 9]]");
    lists.push_back(part_of(setting, list).integers(setting.key(), 0, most).value());
  }
  return lists;
}

}  // namespace partita
