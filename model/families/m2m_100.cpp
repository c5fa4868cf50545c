// M2M-100 and NLLB.
#include "model/families/bart_like.h"

namespace partita {

ModelSpec describe_m2m_100(const Source& source) {
  return describe_bart_like(source, {.positions = BartKind::Positions::fairseq_sinusoids,
                                     .norm_place = NormPlace::before,
                                     .has_logit_bias = false,
                                     .vocabulary = 128112,
                                     .activation = "relu",
                                     .scales_embedding = true,
                                     .attention_dropout = 0.1,
                                     .layerdrop = 0.05,
                                     .tokens = {.end = 2}});
}

}  // namespace partita
