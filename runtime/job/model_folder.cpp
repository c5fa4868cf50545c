#include "runtime/job/model_folder.h"

#include "core/error.h"
#include "io/checkpoint/adapter_files.h"
#include "io/files.h"
#include "model/families/registry.h"
#include "runtime/job/adapter_config.h"
#include "runtime/job/adapter_modules.h"
#include "runtime/job/generation_settings.h"
#include "text/chat/assistant_turns.h"
#include "text/tokenizer/tokenizer_folder.h"

namespace partita {
namespace {

// As under TRL, another model brings its end token with its template. Its other tokens are not added.
ModelFolder::Replacements borrow_chat_template(const ModelKeys& keys, const Tokenizer& tokenizer) {
  const TextKey& key = keys.chat_template_path;
  const std::string name = key.value();
  if (name.ends_with(".jinja") || name.ends_with(".j2")) return {read_file(name)};
  const std::filesystem::path folder =
      locate_model(name, HubFiles::settings, {.cache_dir = keys.cache_dir.stated(), .token = keys.token.value().text});
  const Json source = ChatTemplate::sources_in(folder).value("default", Json());
  if (!source.is_string()) key.refuse("that model has no chat template");
  const Tokenizer lender = Tokenizer::load(folder);
  for (const auto& [token, id] : lender.added_tokens()) {
    if (tokenizer.added_tokens().contains(token)) continue;
    key.refuse(fmt::format(
        "that model has the token {}, which this one lacks; add it to the tokenizer first, or name a *.jinja file",
        quote(token)));
  }
  const auto end = lender.named_tokens().find("eos_token");
  return {source, end != lender.named_tokens().end() ? std::optional(end->second) : std::nullopt};
}

constexpr const char* kGenerationFile = "generation_config.json";

HubOptions hub_options_at(const std::optional<std::string>& revision, const ModelKeys& keys) {
  return {revision, keys.cache_dir.stated(), keys.token.value().text};
}

void turn_to_base(ModelFolder& folder, const ModelKeys& keys) {
  const Settings& config = folder.adapter.value().config;
  folder.name = config.require<std::string>(kBaseNameKey);
  folder.revision = config.get<std::string>("revision");
  try {
    folder.path = locate_model(folder.name, HubFiles::settings, hub_options_at(folder.revision, keys));
  } catch (const InputError& error) {
    config.refuse(kBaseNameKey, fmt::format("{}; if the base model has moved, correct that field", error.what()));
  }
  if (holds_adapter(folder.path)) {
    config.refuse(kBaseNameKey, "that is an adapter itself; fold it into its own base with `partita export --merge`");
  }
}

}  // namespace

HubOptions hub_options(const ModelKeys& keys) { return hub_options_at(keys.model_revision.stated(), keys); }

ModelFolder::Adapter open_adapter(const std::string& name, const std::filesystem::path& path) {
  const Settings config(read_json_object(path / kAdapterConfig), (path / kAdapterConfig).string());
  check_adapter_config(config, /*is_new=*/false);
  return {config, path, name};
}

ModelFolder open_model_folder(const std::string& name, const ModelKeys& keys) {
  ModelFolder folder{.path = locate_model(name, HubFiles::settings, hub_options(keys)),
                     .name = name,
                     .revision = keys.model_revision.stated()};
  if (holds_adapter(folder.path)) {
    folder.adapter = open_adapter(name, folder.path);
    // As in transformers, an adapter that lies beside a model's weights belongs to those.
    if (!holds_whole_model(folder.path)) turn_to_base(folder, keys);
  }
  folder.config = {read_json_object(folder.path / "config.json"), (folder.path / "config.json").string()};
  folder.spec = describe_from_config(folder.config);
  return folder;
}

ModelSpec describe_from_config(const Settings& config) {
  const bool tied = config.get<bool>("tie_word_embeddings").value_or(true);
  return describe_model(config, [&](const std::string& tensor) { return !tied || tensor != "lm_head.weight"; });
}

std::filesystem::path ModelFolder::fetch_weights(const ModelKeys& keys) const {
  if (adapter && !adapter->is_new()) locate_model(adapter->name, HubFiles::weights, hub_options(keys));
  return locate_model(name, HubFiles::weights, hub_options_at(revision, keys));
}

void ModelFolder::choose_adapter(const AdapterKeys& keys) {
  const auto shape_of = [&](const Settings& settings) {
    ModelSpec adapted = with_adapter(spec, spec, settings);
    adapted.adapter.value().dropout = 0;
    return adapted;
  };
  if (!adapter) {
    const std::optional<Settings> requested = requested_adapter(keys);
    if (!requested) return;
    shape_of(*requested);  // a wrong name is refused before any weight is fetched
    adapter = {*requested};
    return;
  }
  const Settings stated = with_stated_keys(adapter->config, keys);
  check_adapter_config(stated, /*is_new=*/false);
  if (shape_of(stated) != shape_of(adapter->config)) {
    throw InputError(
        "training goes on with the adapter in {}, but the job's LoRA keys describe another; leave them out, or name a "
        "whole model to start a new adapter",
        adapter->path.string());
  }
  adapter->config = stated;
}

void ModelFolder::load_tokenizer(const ModelKeys& keys) {
  const auto& named = keys.tokenizer_name.stated();
  const std::filesystem::path& own =
      adapter && !adapter->is_new() && Tokenizer::exists_in(adapter->path) ? adapter->path : path;
  if (!named && !Tokenizer::exists_in(own)) {
    for (const TextKey* key : {&keys.chat_template_path, &keys.eos_token}) {
      if (*key) key->refuse("the model has no tokenizer; name one with tokenizer_name");
    }
    return;
  }
  tokenizer_path = named ? locate_model(*named, HubFiles::settings, hub_options(keys)) : own;
  borrows_tokenizer = tokenizer_path != own;
  const FileWitness witness(tokenizer_files);
  tokenizer = std::make_shared<Tokenizer>(Tokenizer::load(tokenizer_path, borrows_tokenizer ? tokenizer_path : path));
  spec.vocabulary = std::max<int64_t>(spec.vocabulary, tokenizer->size());

  if (keys.chat_template_path) replacements = borrow_chat_template(keys, *tokenizer);
  if (const auto& end = keys.eos_token.stated()) {
    if (replacements.end_token.value_or(*end) != *end) {
      keys.eos_token.refuse(fmt::format(
          "the model in chat_template_path brings the end token {}; leave eos_token out, or name a *.jinja file",
          quote(replacements.end_token.value())));
    }
    replacements.end_token = end;
  }
  Json variables = tokenizer->named_tokens();
  if (const auto& end = replacements.end_token) {
    if (!tokenizer->added_tokens().contains(*end)) keys.eos_token.refuse("the tokenizer has no such special token");
    variables["eos_token"] = *end;
  }
  const auto& borrowed = replacements.chat_template;
  Json sources = borrowed ? Json{{"default", *borrowed}} : ChatTemplate::sources_in(tokenizer_path);
  if (sources.empty()) return;
  chat_template = std::make_shared<ChatTemplate>(std::move(sources), std::move(variables),
                                                 keys.chat_template_path.stated().value_or(tokenizer_path.string()));
}

// An adapter's folder has no config.json.
std::optional<std::string> ModelFolder::tokenizer_class_to_save() const {
  if (!tokenizer) return std::nullopt;
  const auto needed = borrows_tokenizer ? class_for_copy(tokenizer_path, tokenizer_path, path) : std::nullopt;
  return needed || !adapter ? needed : class_for_copy(tokenizer_path, borrows_tokenizer ? tokenizer_path : path, {});
}

std::optional<int32_t> ModelFolder::end_token() const {
  if (!tokenizer) return std::nullopt;
  if (replacements.end_token) return tokenizer->added_tokens().at(*replacements.end_token);
  if (const auto token = tokenizer->end_token()) return token;
  const auto ends = config.integers("eos_token_id", 0, spec.vocabulary - 1);
  return ends && !ends->empty() ? std::optional<int32_t>(ends->front()) : std::nullopt;
}

std::optional<int32_t> ModelFolder::turn_end() const {
  if (!kept_turn_end) kept_turn_end.emplace(end_of_turn_token(*chat_template, *tokenizer));
  return kept_turn_end.value();
}

Settings ModelFolder::generation_config(const ModelKeys& keys) const {
  const auto& kept = kept_generation_config;
  if (kept && kept->named == keys.generation_config.stated()) return kept->values;
  return stored_generation_settings(keys, adapters_generation_config().is_null() ? path : adapter.value().path, config,
                                    spec);
}

Json ModelFolder::adapters_generation_config() const {
  if (!adapter || adapter->is_new() || !exists(adapter->path / kGenerationFile)) return nullptr;
  return read_json_object(adapter->path / kGenerationFile);
}

void ModelFolder::keep_generation_config(const ModelKeys& keys) {
  kept_generation_config = {keys.generation_config.stated(), generation_config(keys)};
}

}  // namespace partita
