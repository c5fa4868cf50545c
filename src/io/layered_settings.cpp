#include "io/layered_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>

#include "core/error.h"

namespace partita {

std::optional<std::string_view> Setting::choice(std::initializer_list<std::string_view> choices) const {
  const std::optional<std::string> given = text();
  if (!given) return std::nullopt;
  for (const std::string_view choice : choices) {
    if (strcasecmp(given->c_str(), std::string(choice).c_str()) == 0) return choice;
  }
  refuse(fmt::format("it must be one of: {}", fmt::join(choices, ", ")));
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
  static const Settings kEmpty;
  return {kEmpty, *spellings.begin()};
}

std::string LayeredSettings::require(std::string_view key) const {
  std::optional<std::string> text = (*this)[key].text();
  if (!text) throw InputError("{0} is missing; pass --{0}, or put it in the job file", key);
  return *std::move(text);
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
