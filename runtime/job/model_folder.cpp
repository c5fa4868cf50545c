#include "runtime/job/model_folder.h"

#include "io/hub.h"
#include "model/families/registry.h"
#include "runtime/job/generation_settings.h"

namespace partita {

ModelFolder open_model_folder(const std::string& name, const LayeredSettings& job) {
  ModelFolder folder{locate_model(name, HubFiles::settings, hub_options(job))};
  folder.config = {read_json_object(folder.path / "config.json"), (folder.path / "config.json").string()};
  folder.spec = describe_from_config(folder.config);
  return folder;
}

ModelSpec describe_from_config(const Settings& config) {
  const bool tied = config.get<bool>("tie_word_embeddings").value_or(true);
  return describe_model(config, [&](const std::string& tensor) { return !tied || tensor != "lm_head.weight"; });
}

void ModelFolder::load_tokenizer(const LayeredSettings& job) {
  const auto name = job["tokenizer_name"].text();
  if (!name && !Tokenizer::exists_in(path)) return;
  tokenizer_path = name ? locate_model(*name, HubFiles::settings, hub_options(job)) : path;
  tokenizer = std::make_shared<Tokenizer>(Tokenizer::load(tokenizer_path));
  spec.vocabulary = std::max<int64_t>(spec.vocabulary, tokenizer->size());
}

std::optional<int32_t> ModelFolder::end_token() const {
  if (!tokenizer) return std::nullopt;
  if (const auto token = tokenizer->end_token()) return token;
  const auto ends = config.integers("eos_token_id", 0, spec.vocabulary - 1);
  return ends && !ends->empty() ? std::optional<int32_t>(ends->front()) : std::nullopt;
}

Settings ModelFolder::generation_config(const LayeredSettings& job) const {
  const auto& kept = kept_generation_config;
  if (kept && kept->named == job["generation_config"].text()) return kept->values;
  return stored_generation_settings(job, path, config, spec);
}

void ModelFolder::keep_generation_config(const LayeredSettings& job) {
  kept_generation_config = {job["generation_config"].text(), generation_config(job)};
}

}  // namespace partita
