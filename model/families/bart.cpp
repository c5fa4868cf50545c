// BART and DistilBART, and the multilingual mBART and mBART-50.
#include "model/families/bart_like.h"

namespace partita {

ModelSpec describe_bart(const Source& source) {
  // Early configs used these for mBART's and Pegasus's layouts.
  for (const char* key : {"normalize_before", "add_final_layer_norm", "static_position_embeddings"}) source.forbid(key);
  return describe_bart_like(source, {.has_embedding_norm = true});
}

ModelSpec describe_mbart(const Source& source) {
  ModelSpec spec =
      describe_bart_like(source, {.norm_place = NormPlace::before, .has_embedding_norm = true, .start = 0});
  spec.starts_with_last_label = true;
  return spec;
}

}  // namespace partita
