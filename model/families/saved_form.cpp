#include "model/families/saved_form.h"

#include "model/families/family.h"

namespace partita {

SavedForm saved_form(const Settings& config, const HasTensor& has_tensor, int64_t vocabulary) {
  const ModelSpec spec = describe_model(config, has_tensor);
  SavedForm form{config.values()};
  form.config["vocab_size"] = vocabulary;
  form.config.erase("transformers_weights");
  // To T5 the flag also means a scaled head input, so there it has to stay.
  if (spec.head == spec.decoder.embedding || spec.head_scale != 1) return form;
  form.config["tie_word_embeddings"] = false;

  // Untied, BART has three embeddings, of which one is never used.
  if (spec.encoder && config.require<std::string>("model_type") == "bart") {
    const std::string base = Source(config, has_tensor).base("model.", "encoder.embed_positions.weight");
    form.copies = {{base + "shared.weight", spec.decoder.embedding},
                   {base + "encoder.embed_tokens.weight", spec.encoder->embedding},
                   {base + "decoder.embed_tokens.weight", spec.decoder.embedding}};
    std::erase_if(form.copies, [&](const auto& copy) { return has_tensor(copy.first); });
  }
  return form;
}

}  // namespace partita
