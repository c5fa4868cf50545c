#include "runtime/job/adapter_config.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "io/checkpoint/adapter_files.h"
#include "io/config_file.h"
#include "runtime/job/adapter_modules.h"

namespace partita {
namespace {

// Any other field is a variant of LoRA unless it is empty or off, so those of later releases are refused too.
constexpr std::string_view kKnownFields = R"(
  peft_type task_type r lora_alpha lora_dropout use_rslora target_modules exclude_modules modules_to_save bias
  layers_to_transform layers_pattern rank_pattern alpha_pattern init_lora_weights base_model_name_or_path revision
  ensure_weight_tying auto_mapping peft_version inference_mode fan_in_fan_out megatron_core qalora_group_size
  runtime_config eva_config target_parameters)";

bool is_among(std::string_view words, std::string_view word) {
  return std::ranges::count(split_words(words), word) > 0;
}

// As TRL reads them: a lone text that is no list of names is a pattern, or all-linear.
Json targets_of(const std::vector<std::string>& texts) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_., ").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (texts.size() == 1 && !std::ranges::all_of(texts.front(), is_plain)) return texts.front();
  Json names = Json::array();
  for (const std::string& text : texts) {
    for (const std::string_view name : split_words(text)) names.push_back(name);
  }
  return names;
}

// The fields that TRL's keys fill: all of them, or only the stated ones.
Json fields_of(const AdapterKeys& keys, bool with_defaults) {
  Json fields = Json::object();
  const auto take = [&](const char* name, const auto& key) {
    if (key || with_defaults) fields[name] = key.value();
  };
  take("r", keys.lora_r);
  take("lora_alpha", keys.lora_alpha);
  take("lora_dropout", keys.lora_dropout);
  take("use_rslora", keys.use_rslora);
  if (keys.lora_modules_to_save) fields["modules_to_save"] = keys.lora_modules_to_save.value();
  if (keys.lora_target_parameters) fields["target_parameters"] = keys.lora_target_parameters.value();
  if (keys.lora_target_modules) fields["target_modules"] = targets_of(keys.lora_target_modules.value());
  return fields;
}

}  // namespace

void check_adapter_config(const Settings& config, bool is_new) {
  const auto require_among = [&](const char* field, std::string_view allowed, std::string_view expectation) {
    if (!config.has(field)) return;
    const Json value = plain_value(*config.find(field));
    if (value.is_null() || is_among(allowed, value.is_string() ? value.get<std::string>() : value.dump())) return;
    config.refuse(field, expectation);
  };
  require_among("peft_type", "LORA", "only LORA is supported");
  require_among("task_type", "CAUSAL_LM SEQ_2_SEQ_LM", "only CAUSAL_LM and SEQ_2_SEQ_LM are supported");
  require_among("bias", "none", "only none is supported");
  if (is_new) {
    require_among("init_lora_weights", "true gaussian", "only true and gaussian are supported");
  } else {
    require_among("init_lora_weights", "true false gaussian eva orthogonal",
                  "that method changes the base's weights too; convert the adapter to plain LoRA with PEFT");
  }
  if (config.has("modules_to_save")) {
    require_among("ensure_weight_tying", "false", "only false is supported beside modules_to_save");
  }
  for (const auto& [field, written] : config.values().items()) {
    const Json value = plain_value(written);
    if (is_among(kKnownFields, field) || value.empty() || value == false) continue;
    config.refuse(field, "only plain LoRA and rsLoRA are supported");
  }
}

std::optional<Settings> requested_adapter(const AdapterKeys& keys) {
  keys.lora_task_type.stated();  // refuses other tasks
  if (!keys.peft_config && !keys.use_peft.value()) return std::nullopt;
  Settings config = keys.peft_config ? with_stated_keys(Settings(), keys)
                                     : Settings(fields_of(keys, /*with_defaults=*/true), "the lora_ keys");
  check_adapter_config(config, /*is_new=*/true);
  return config;
}

Settings with_stated_keys(const Settings& config, const AdapterKeys& keys) {
  Json values = config.values();
  if (keys.peft_config) values.update(read_named_or_inline_config(keys.peft_config.setting()).values());
  values.update(fields_of(keys, /*with_defaults=*/false));
  return {std::move(values), keys.peft_config ? "peft_config" : config.origin()};
}

Json config_to_save(const Settings& config, const ModelSpec& adapted, const std::string& base,
                    const std::optional<std::string>& revision) {
  const LoraSizes sizes(config);
  Json saved{
      {"peft_type", "LORA"},
      {"task_type", adapted.encoder ? "SEQ_2_SEQ_LM" : "CAUSAL_LM"},
      {kBaseNameKey, base},
      {"revision", revision ? Json(*revision) : Json()},
      {"inference_mode", true},
      {"r", sizes.rank},
      {"lora_alpha", sizes.alpha == std::floor(sizes.alpha) ? Json(std::llround(sizes.alpha)) : Json(sizes.alpha)},
      {"lora_dropout", sizes.dropout},
      {"use_rslora", sizes.is_rank_stabilized},
      {"bias", "none"},
      {"fan_in_fan_out", stores_transposed(adapted)}};
  for (const char* field : {"target_modules", "target_parameters", "exclude_modules", "layers_pattern"}) {
    if (config.has(field)) saved[field] = *config.find(field);
  }
  if (config.has("modules_to_save")) saved["modules_to_save"] = saved_modules(config, adapted);
  if (const auto layers = config.integers("layers_to_transform", 0, Settings::kLargest))
    saved["layers_to_transform"] = *layers;
  for (const char* field : {"rank_pattern", "alpha_pattern"}) {
    for (const auto& [pattern, value] : config.section(field).members())
      saved[field][std::string(pattern)] = plain_value(value.values());
  }
  // Other programs know neither the default nor all-linear.
  if (!config.has("target_modules") || targets_all_linear(config))
    saved["target_modules"] = names_of_targets(config, adapted);
  return saved;
}

}  // namespace partita
