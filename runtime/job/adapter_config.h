#pragma once

#include <optional>

#include "io/settings.h"
#include "model/spec.h"
#include "runtime/job/keys/adapter_keys.h"

// PEFT's LoraConfig, as adapter_config.json holds it. Each function may throw InputError.
namespace partita {

// Refuses other methods, and every variant of LoRA that is not implemented. A new adapter also needs its
// initialization.
void check_adapter_config(const Settings& config, bool is_new);

// The new adapter that the keys ask for, if any.
std::optional<Settings> requested_adapter(const AdapterKeys& keys);
// `config` with what the keys state in place of its own values.
Settings with_stated_keys(const Settings& config, const AdapterKeys& keys);

// `config` as PEFT saves it, for a model that has that adapter. `revision` is the base's.
Json config_to_save(const Settings& config, const ModelSpec& adapted, const std::string& base,
                    const std::optional<std::string>& revision);

}  // namespace partita
