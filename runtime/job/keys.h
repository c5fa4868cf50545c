#pragma once

#include <span>
#include <string_view>

#include "io/layered_settings.h"

// Every key that a job may hold.
namespace partita {

// How many command-line words follow the key's flag. An optional one is true if it is left out.
enum class Arity { optional_boolean, one, several, optional };

struct Key {
  std::string_view name;
  Arity arity = Arity::one;
  std::string_view help;  // empty for a second name, and for a key that is only reported or refused
};

struct KeyGroup {
  std::string_view title;
  std::vector<Key> keys;
};

// The keys that Partita applies.
const std::vector<KeyGroup>& documented_keys();

// Those that are accepted, and that nothing reads.
std::vector<std::string_view> keys_without_effect();

// Those that have no effect, and are refused where they would have one. The help says where.
std::span<const Key> guarded_keys();

// Null if the key is unknown.
const Key* find_key(std::string_view name);

// Refuses unknown keys, and values that ask for something that is not implemented.
void check_keys(const LayeredSettings& job);
// Refuses a job under which transformers would run the model folder's own code.
void refuse_remote_code(const LayeredSettings& job, const Settings& model_config);

// A setting whose every value but one would change the results in a way that is not implemented.
struct FixedSetting {
  std::string_view name;
  Json neutral;  // null if it has to be absent
  std::string_view remedy;
};

std::vector<FixedSetting> fixed_settings();
// Those of GenerationConfig.
std::span<const FixedSetting> fixed_generation_settings();
// Those that matter only to training.
std::span<const FixedSetting> fixed_training_settings();

void require_neutral(const Setting& setting, const FixedSetting& fixed);

}  // namespace partita
