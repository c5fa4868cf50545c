#pragma once

#include <initializer_list>
#include <limits>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "io/settings.h"

namespace partita {

// One key, in the layer that gave it. It is false if none did.
class Setting {
 public:
  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  Setting(const Settings& layer, std::string_view key) : layer_(&layer), key_(key) {}
  static Setting absent(std::string_view key);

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
  std::optional<std::string_view> choice(std::initializer_list<std::string_view> choices) const;

  [[noreturn]] void refuse(std::string_view expectation) const { layer_->refuse(key_, expectation); }

 private:
  const Settings* layer_;
  std::string key_;
};

// Settings laid over each other, the first layer on top. It notes which keys are asked for, so that a key which
// nothing reads can be reported and is never dropped in silence.
class LayeredSettings {
 public:
  explicit LayeredSettings(std::vector<Settings> layers) : layers_(std::move(layers)) {}

  // The result lives as long as this object.
  Setting operator[](std::string_view key) const { return any_of({key}); }
  // Spellings of one key. Two of them with different values in one layer are an InputError.
  Setting any_of(std::initializer_list<std::string_view> spellings) const;
  // The key stays unread: for one that is only checked, and has no effect.
  Setting peek(std::string_view key) const;
  std::string require(std::string_view key) const;

  const std::vector<Settings>& layers() const { return layers_; }
  // Each key with its uppermost value.
  Json merged() const;
  std::vector<std::string> unread() const;
  // For a key that was read, and turned out to have no effect.
  void mark_unread(std::string_view key) const { read_.erase(std::string(key)); }

 private:
  std::vector<Settings> layers_;
  mutable std::set<std::string, std::less<>> read_;
};

}  // namespace partita
