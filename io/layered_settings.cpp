#include "io/layered_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>

#include "core/error.h"

namespace partita {

Setting Setting::absent(std::string_view key) {
  static const Settings kEmpty;
  return {kEmpty, key};
}

std::optional<double> Setting::number(double least, double most) const {
  const std::optional<double> given = number();
  if (!given || (*given >= least && *given <= most)) return given;
  refuse(most == kNoLimit ? fmt::format("it must be at least {}", least)
                          : fmt::format("it must be from {} to {}", least, most));
}

std::optional<double> Setting::positive(double most) const {
  if (number().value_or(1) <= 0) refuse("it must be above 0");
  return number(0, most);
}

std::optional<std::string_view> Setting::choice(std::initializer_list<std::string_view> choices) const {
  const std::optional<std::string> given = text();
  if (!given) return std::nullopt;
  for (const std::string_view choice : choices) {
    if (strcasecmp(given->c_str(), std::string(choice).c_str()) == 0) return choice;
  }
  refuse(fmt::format("it must be one of: {}", fmt::join(choices.begin(), choices.end(), ", ")));
}

std::vector<std::string> Setting::texts() const {
  if (!*this) return {};
  const auto is_texts = [](const Json& list) {
    return list.is_array() && std::all_of(list.begin(), list.end(), [](const Json& item) { return item.is_string(); });
  };
  if (const Json list = plain_value(value()); is_texts(list)) return list.get<std::vector<std::string>>();
  if (!value().is_string()) refuse("it must be text, or a list of texts");
  return {value().get<std::string>()};
}

Setting LayeredSettings::any_of(std::initializer_list<std::string_view> spellings) const {
  for (const std::string_view key : spellings) read_.emplace(key);
  for (const Settings& layer : layers_) {
    std::optional<Setting> found;
    for (const std::string_view key : spellings) {
      if (!layer.has(key)) continue;
      if (!found) found.emplace(layer, key);
      if (plain_value(found->value()) != plain_value(*layer.find(key))) {
        found->refuse(fmt::format("{}, which means the same, is {}; keep one", key, quote(*layer.find(key))));
      }
    }
    if (found) return *found;
  }
  return Setting::absent(*spellings.begin());
}

Setting LayeredSettings::peek(std::string_view key) const {
  const auto layer = std::ranges::find_if(layers_, [&](const Settings& each) { return each.has(key); });
  return layer == layers_.end() ? Setting::absent(key) : Setting(*layer, key);
}

std::string LayeredSettings::require(std::string_view key) const {
  std::optional<std::string> text = (*this)[key].text();
  if (!text) throw InputError("{0} is missing; pass --{0}, or put it in the job file", key);
  return *std::move(text);
}

Json LayeredSettings::merged() const {
  Json keys = Json::object();
  for (const Settings& layer : layers_) {
    for (const auto& item : layer.values().items()) {
      if (!item.value().is_null() && !keys.contains(item.key())) keys[item.key()] = item.value();
    }
  }
  return keys;
}

std::vector<std::string> LayeredSettings::unread() const {
  std::vector<std::string> keys;
  for (const Settings& layer : layers_) {
    for (const auto& [key, value] : layer.values().items()) {
      if (!value.is_null() && !read_.contains(key) && std::count(keys.begin(), keys.end(), key) == 0) {
        keys.push_back(key);
      }
    }
  }
  return keys;
}

}  // namespace partita
