#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "io/settings.h"

namespace partita {

// One key of a Settings, which must outlive it. It is false if the key is absent.
class Setting {
 public:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  Setting(const Settings& layer, std::string_view key) : layer_(&layer), key_(key) {}
  static Setting absent(std::string_view key);
  // The first of a key's spellings that `layer` has. Two of them with different values are an InputError.
  static Setting any_of(const Settings& layer, const std::vector<std::string_view>& spellings);

  explicit operator bool() const { return layer_->has(key_); }
  const Json& value() const { return *layer_->find(key_); }
  const std::string& key() const { return key_; }
  const std::string& origin() const { return layer_->origin(); }

  std::optional<bool> flag() const { return layer_->get<bool>(key_); }
  std::optional<double> number() const { return layer_->get<double>(key_); }
  std::optional<double> number(double least, double most = kNoLimit) const;
  std::optional<double> positive(double most = kNoLimit) const;
  std::optional<std::string> text() const { return layer_->get<std::string>(key_); }
  std::optional<int64_t> integer(int64_t least, int64_t most = Settings::kLargest) const {
    return layer_->integer(key_, least, most);
  }
  std::optional<std::vector<int64_t>> integers(int64_t least, int64_t most) const {
    return layer_->integers(key_, least, most);
  }
  // One text or a list of them, which a flag may spell as JSON.
  std::vector<std::string> texts() const;
  // One of `choices`, in any letter case.
  std::optional<std::string_view> choice(const std::vector<std::string_view>& choices) const;

  [[noreturn]] void refuse(std::string_view expectation) const { layer_->refuse(key_, expectation); }

 private:
  const Settings* layer_;
  std::string key_;
};

}  // namespace partita
