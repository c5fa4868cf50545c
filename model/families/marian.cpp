// Marian, as in the OPUS-MT models.
#include "model/families/bart_like.h"

namespace partita {

ModelSpec describe_marian(const Source& source) {
  ModelSpec spec = describe_bart_like(source, {.positions = BartKind::Positions::sinusoids,
                                               .vocabulary = 58101,
                                               .pad = 58100,
                                               .start = 58100,
                                               .tokens = {.end = 0, .forced_end = 0}});
  if (!source.flag("share_encoder_decoder_embeddings", true) &&
      source.size({"decoder_vocab_size"}, spec.vocabulary) != spec.vocabulary)
    source.config.refuse("decoder_vocab_size", "it must be vocab_size");
  return spec;
}

}  // namespace partita
