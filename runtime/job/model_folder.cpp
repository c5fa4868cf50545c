#include "runtime/job/model_folder.h"

#include "model/families/registry.h"
#include "runtime/job/generation_settings.h"

namespace partita {

HubOptions hub_options(const ModelKeys& keys) {
  return {keys.model_revision.stated(), keys.cache_dir.stated(), keys.token.value().text};
}

ModelFolder open_model_folder(const std::string& name, const ModelKeys& keys) {
  ModelFolder folder{locate_model(name, HubFiles::settings, hub_options(keys))};
  folder.config = {read_json_object(folder.path / "config.json"), (folder.path / "config.json").string()};
  folder.spec = describe_from_config(folder.config);
  return folder;
}

ModelSpec describe_from_config(const Settings& config) {
  const bool tied = config.get<bool>("tie_word_embeddings").value_or(true);
  return describe_model(config, [&](const std::string& tensor) { return !tied || tensor != "lm_head.weight"; });
}

void ModelFolder::load_tokenizer(const ModelKeys& keys) {
  const auto& name = keys.tokenizer_name.stated();
  if (!name && !Tokenizer::exists_in(path)) return;
  tokenizer_path = name ? locate_model(*name, HubFiles::settings, hub_options(keys)) : path;
  tokenizer = std::make_shared<Tokenizer>(Tokenizer::load(tokenizer_path));
  spec.vocabulary = std::max<int64_t>(spec.vocabulary, tokenizer->size());
}

std::optional<int32_t> ModelFolder::end_token() const {
  if (!tokenizer) return std::nullopt;
  if (const auto token = tokenizer->end_token()) return token;
  const auto ends = config.integers("eos_token_id", 0, spec.vocabulary - 1);
  return ends && !ends->empty() ? std::optional<int32_t>(ends->front()) : std::nullopt;
}

Settings ModelFolder::generation_config(const ModelKeys& keys) const {
  const auto& kept = kept_generation_config;
  if (kept && kept->named == keys.generation_config.stated()) return kept->values;
  return stored_generation_settings(keys, path, config, spec);
}

void ModelFolder::keep_generation_config(const ModelKeys& keys) {
  kept_generation_config = {keys.generation_config.stated(), generation_config(keys)};
}

}  // namespace partita
