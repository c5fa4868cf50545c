#include "model/families/bart_like.h"

namespace partita {

ModelSpec describe_pegasus(const Source& source) {
  return describe_bart_like(source, {.positions = BartKind::Positions::sinusoids,
                                     .norm_place = NormPlace::before,
                                     .pad = 0,
                                     .start = 0,
                                     .tokens = {.end = 1, .forced_end = 1}});
}

}  // namespace partita
