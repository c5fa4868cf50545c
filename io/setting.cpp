#include "io/setting.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>

#include "core/error.h"
#include "core/printable.h"

namespace partita {

Setting Setting::absent(std::string_view key) {
  static const Settings kEmpty;
  return {kEmpty, key};
}

Setting Setting::any_of(const Settings& layer, const std::vector<std::string_view>& spellings) {
  const auto first = std::ranges::find_if(spellings, [&](std::string_view key) { return layer.has(key); });
  if (first == spellings.end()) return absent(spellings.front());
  Setting found(layer, *first);
  for (auto other = first + 1; other != spellings.end(); ++other) {
    const Json* value = layer.find(*other);
    if (value == nullptr || plain_value(*value) == plain_value(found.value())) continue;
    found.refuse(
        fmt::format("{}, which means the same, is {}; keep one", *other, names_secret(*other) ? "***" : quote(*value)));
  }
  return found;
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

std::optional<std::string_view> Setting::choice(const std::vector<std::string_view>& choices) const {
  const std::optional<std::string> given = text();
  if (!given) return std::nullopt;
  for (const std::string_view choice : choices) {
    if (strcasecmp(given->c_str(), std::string(choice).c_str()) == 0) return choice;
  }
  refuse(fmt::format("it must be one of: {}", fmt::join(choices, ", ")));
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

}  // namespace partita
