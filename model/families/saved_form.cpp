#include "model/families/saved_form.h"

#include "model/families/bart_like.h"

namespace partita {

SavedForm saved_form(const Settings& config, const HasTensor& has_tensor, int64_t vocabulary) {
  const ModelSpec spec = describe_model(config, has_tensor);
  SavedForm form{config.values()};
  (spec.carried.empty() ? form.config : form.config["text_config"])["vocab_size"] = vocabulary;
  if (config.has("decoder_vocab_size")) form.config["decoder_vocab_size"] = vocabulary;
  form.config.erase("quantization_config");
  form.config.erase("transformers_weights");
  // To T5 the flag also means a scaled head input, so there it has to stay.
  if (spec.head == spec.decoder.embedding || (spec.encoder && spec.head_scale != 1)) return form;
  form.config["tie_word_embeddings"] = false;

  // Untied, BART and its relatives have three embeddings, of which one is never used.
  if (spec.encoder && !std::holds_alternative<BucketedPositions>(spec.decoder.positions) &&
      config.get<bool>("share_encoder_decoder_embeddings").value_or(true)) {
    const std::string base = base_of_bart({config, has_tensor});
    form.copies = {{base + "shared.weight", spec.decoder.embedding},
                   {base + "encoder.embed_tokens.weight", spec.encoder->embedding},
                   {base + "decoder.embed_tokens.weight", spec.decoder.embedding}};
    std::erase_if(form.copies, [&](const auto& copy) { return has_tensor(copy.first); });
  }
  return form;
}

}  // namespace partita
