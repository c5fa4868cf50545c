#include "runtime/session/model_texts.h"

#include "core/error.h"
#include "io/config_file.h"

namespace partita {

Json describe_for_callers(const ModelFolder& folder) {
  const ModelSpec& spec = folder.spec;
  Json facts{{"is_encoder_decoder", spec.encoder.has_value()}, {"max_length", most_positions(spec)}};
  for (const char* key : {"n_positions", "max_position_embeddings", "n_ctx"}) {
    const Json* stated =
        folder.config.has("text_config") ? folder.config["text_config"].find(key) : folder.config.find(key);
    if (stated != nullptr) facts.emplace("context_length", Json(*stated));
  }
  if (folder.chat_template) facts["chat_template"] = folder.chat_template->source_for({});
  if (!folder.tokenizer) return facts;
  for (const std::string name : {"bos_token", "eos_token"}) {
    const auto named = folder.tokenizer->named_tokens().find(name);
    if (named == folder.tokenizer->named_tokens().end()) continue;
    facts[name] = named->second;
    if (const std::optional<int32_t> id = folder.tokenizer->find(named->second)) facts[name + "_id"] = *id;
  }
  return facts;
}

std::string render_messages(const Job& job, const ModelFolder& folder, const Json& messages, bool generation_prompt) {
  if (!folder.chat_template) throw InputError("the model has no chat template; name one with chat_template_path");
  const Settings list = Settings::strict_view(messages, "the messages");
  if (list.items().empty()) list.refuse("there must be at least one");
  for (const Settings& message : list.items()) message["role"].text();
  const Conversation conversation{messages, nullptr,
                                  read_inline_config(job.data.chat_template_kwargs.setting()).values()};
  return generation_prompt ? folder.chat_template->render(conversation, true).text
                           : folder.chat_template->render_unfinished(conversation);
}

}  // namespace partita
