// Phi-3, Phi-3.5 and Phi-4.
#include "model/families/llama_like.h"

namespace partita {

ModelSpec describe_phi3(const Source& source) {
  LlamaLike model(source, {.vocabulary = 32064,
                           .hidden = 3072,
                           .mlp_width = 8192,
                           .rotary = {.positions = 4096, .share = 1, .trained_positions = 4096},
                           .epsilon = 1e-5,
                           .pad = 32000,
                           .end = 32000});
  const Settings stated = rope_section(source);
  Json rope = stated.values();
  for (Json& value : rope) {
    if (value == "su" || value == "yarn") value = "longrope";  // its earlier names
  }
  model.attention.rotary = model.rotary_of({rope, stated.origin()});
  model.attention.inputs = FusedProjections{{"self_attn.qkv_proj"}};
  model.attention.heads.window = model.window(0);
  model.mlp.gate = model.mlp.up = {"mlp.gate_up_proj"};
  DropoutRates& dropout = model.spec.decoder.dropout;
  dropout.attention_output = dropout.mlp_output = source.dropout("resid_pdrop", 0);
  return model.finish([&](int /*block*/) { return model.usual_sublayers(model.mlp); });
}

}  // namespace partita
