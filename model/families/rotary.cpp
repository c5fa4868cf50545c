#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "model/families/family.h"

namespace partita {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double positive(const Settings& rope, std::string_view key, std::optional<double> fallback = {}) {
  const double value = fallback && !rope.has(key) ? *fallback : rope.require<double>(key);
  if (value <= 0) rope.refuse(key, "it must be above 0");
  return value;
}

// `slowed(i)` is how much of frequency i is divided by `factor`, from 0 to 1.
void stretch(std::vector<float>& frequencies, double factor, auto slowed) {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double share = std::clamp<double>(slowed(i), 0, 1);
    frequencies[i] = static_cast<float>(frequencies[i] * (share / factor + (1 - share)));
  }
}

void stretch_as_llama3(const Settings& rope, double trained_length, RotaryPositions& rotary) {
  const double low = positive(rope, "low_freq_factor");
  const double high = positive(rope, "high_freq_factor");
  stretch(rotary.frequencies, positive(rope, "factor"),
          [&](size_t i) { return (high - trained_length * rotary.frequencies[i] / kTurn) / (high - low); });
}

void stretch_as_yarn(const Settings& rope, double base, double trained_length, double length, RotaryPositions& rotary) {
  const double factor = positive(rope, "factor", length / trained_length);
  const auto pairs = static_cast<double>(rotary.frequencies.size());
  const auto pair_with_turns = [&](double turns) {
    return pairs * std::log(trained_length / (turns * kTurn)) / std::log(base);
  };
  double low = pair_with_turns(positive(rope, "beta_fast", 32));
  double high = pair_with_turns(positive(rope, "beta_slow", 1));
  if (rope.get<bool>("truncate").value_or(true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  stretch(rotary.frequencies, factor,
          [&](size_t i) { return (static_cast<double>(i) - low) / (high == low ? 0.001 : high - low); });

  const auto gain = [&](double slope) { return 1 + 0.1 * slope * std::log(std::max(factor, 1.0)); };
  const double slope = rope.get<double>("mscale").value_or(0);
  const double whole_slope = rope.get<double>("mscale_all_dim").value_or(0);
  const double implied = slope != 0 && whole_slope != 0 ? gain(slope) / gain(whole_slope) : gain(1);
  rotary.factor = static_cast<float>(positive(rope, "attention_factor", implied));
}

void stretch_as_longrope(const Settings& rope, double trained_length, double length, RotaryPositions& rotary) {
  const std::vector<Settings> factors = rope["short_factor"].items();
  if (factors.size() != rotary.frequencies.size())
    rope.refuse("short_factor", fmt::format("it must have {} numbers", rotary.frequencies.size()));
  for (size_t i = 0; i < factors.size(); ++i) {
    if (factors[i].number() <= 0) factors[i].refuse("it must be above 0");
    rotary.frequencies[i] /= static_cast<float>(factors[i].number());
  }
  const double factor = std::max(positive(rope, "factor", length / trained_length), 1.0);
  rotary.factor = static_cast<float>(
      positive(rope, "attention_factor", std::sqrt(1 + std::log(factor) / std::log(trained_length))));
}

}  // namespace

// In fp32, as the models were trained: a position multiplies any difference.
std::vector<float> rotary_frequencies(double base, int size) {
  std::vector<float> frequencies(size / 2);
  for (int i = 0; i < size / 2; ++i) {
    frequencies[i] = 1 / std::pow(static_cast<float>(base), static_cast<float>(2 * i) / static_cast<float>(size));
  }
  return frequencies;
}

Settings rope_section(const Source& source) {
  return source.config.section(source.config.section("rope_scaling").values().empty() ? "rope_parameters"
                                                                                      : "rope_scaling");
}

RotaryPositions read_rotary(const Source& source, const Settings& rope, int head_size, const RotaryDefaults& defaults,
                            ModelSpec& spec) {
  const Settings& config = source.config;
  for (const auto& item : rope.values().items()) {
    if (item.value().is_object()) rope.refuse(item.key(), "all layers must have the same rotary positions");
  }
  constexpr std::string_view kShare = "partial_rotary_factor";
  const double share = positive(rope, kShare, positive(config, kShare, defaults.share.value_or(1)));
  if (share > 1 || (share < 1 && !defaults.share))
    (rope.has(kShare) ? rope : config).refuse(kShare, defaults.share ? "it must be at most 1" : "only 1 is supported");
  const auto turned = static_cast<int>(head_size * share);
  if (turned % 2 != 0 || turned == 0)
    throw InputError("{}: rotary positions need an even head size, not {}", config.origin(), turned);

  const double base = positive(rope, "rope_theta", positive(config, "rope_theta", defaults.theta));
  const int64_t length = source.size({"max_position_embeddings"}, defaults.positions);
  constexpr std::string_view kTrained = "original_max_position_embeddings";
  const double trained_length = positive(
      config, kTrained, defaults.trained_positions ? *defaults.trained_positions : positive(rope, kTrained, length));
  RotaryPositions rotary{rotary_frequencies(base, turned)};
  const std::string_view type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.get<std::string>(type_key).value_or("default");
  // Past the limits that two of these set, transformers' frequencies depend on the batch and on earlier calls.
  if (type == "linear") {
    stretch(rotary.frequencies, positive(rope, "factor"), [](size_t) { return 1; });
  } else if (type == "llama3") {
    stretch_as_llama3(rope, trained_length, rotary);
  } else if (type == "yarn") {
    stretch_as_yarn(rope, base, trained_length, static_cast<double>(length), rotary);
  } else if (type == "longrope") {
    stretch_as_longrope(rope, trained_length, static_cast<double>(length), rotary);
    spec.position_limit = static_cast<int64_t>(trained_length);
  } else if (type == "dynamic") {
    spec.position_limit = length;
  } else if (type != "default") {
    rope.refuse(type_key, "the supported ones are: default, dynamic, linear, llama3, longrope, yarn");
  }
  const double stretched = type == "yarn" || type == "linear" ? trained_length * positive(rope, "factor", 1) : 0;
  spec.context_length =
      std::max({spec.context_length, length, static_cast<int64_t>(std::min<double>(stretched, kLongestRow))});
  return rotary;
}

}  // namespace partita
