#include "model/families/llama_like.h"

namespace partita {

LlamaLike::LlamaLike(const Source& source, const LlamaDefaults& defaults, const std::string& prefix,
                     const std::string& head)
    : source_(source),
      defaults_(defaults),
      base_(source.base(prefix, "norm.weight")),
      layers_(source.count({"num_hidden_layers"}, defaults.layers)) {
  spec = source.start(source.size({"hidden_size"}, defaults.hidden), defaults.vocabulary,
                      {base_ + "embed_tokens.weight"}, defaults.is_tied, head);
  spec.decoder.final_norm = norm(base_ + "norm");
  spec.decoder.dropout.attention = source.dropout("attention_dropout", 0);
  spec.padding_id = source.padding_id(defaults.pad, spec);
  spec.default_tokens.end = defaults.end;

  const int heads = source.count({"num_attention_heads"}, defaults.heads);
  const bool has_own_keys = defaults.key_heads == 0 || source.mentions("num_key_value_heads");
  attention.heads =
      source.heads(spec.hidden, heads, source.count({"num_key_value_heads"}, has_own_keys ? heads : defaults.key_heads),
                   source.size({"head_dim"}, defaults.head_size > 0 ? defaults.head_size : spec.hidden / heads));
  set_attention_biases(false, false);
  mlp = gated_mlp("mlp", source.size({"intermediate_size"}, defaults.mlp_width));
}

NormSpec LlamaLike::norm(const std::string& module) const {
  return {module, NormKind::rms, source_.number("rms_norm_eps", defaults_.epsilon), /*has_weight=*/true,
          defaults_.norm_offset};
}

MlpSpec LlamaLike::gated_mlp(const std::string& module, int64_t width, bool has_bias) const {
  return {width,
          source_.activation(defaults_.activation_key, defaults_.activation),
          {module + ".up_proj", has_bias},
          {module + ".down_proj", has_bias},
          LinearSpec{module + ".gate_proj", has_bias}};
}

void LlamaLike::set_attention_biases(bool on_inputs, bool on_output) {
  attention.inputs = SeparateProjections{
      {"self_attn.q_proj", on_inputs}, {"self_attn.k_proj", on_inputs}, {"self_attn.v_proj", on_inputs}};
  attention.output = {"self_attn.o_proj", on_output};
}

void LlamaLike::read_attention_bias(bool fallback) {
  const bool has_bias = source_.flag("attention_bias", fallback);
  set_attention_biases(has_bias, has_bias);
}

MlpSpec LlamaLike::read_llamas_biases() {
  read_attention_bias(false);
  return gated_mlp("mlp", mlp.width, source_.flag("mlp_bias", false));
}

void LlamaLike::add_query_and_key_norms(bool over_each_head) {
  attention.query_norm = norm("self_attn.q_norm");
  attention.key_norm = norm("self_attn.k_norm");
  attention.norms_each_head = over_each_head;
}

RotaryPositions LlamaLike::rotary_of(const Settings& rope) {
  return partita::read_rotary(source_, rope, attention.heads.size, defaults_.rotary, spec);
}

RotaryPositions LlamaLike::rotary_of_kind(bool slides, double sliding_theta) {
  const Settings kinds = source_.config.section("rope_parameters");
  kinds.require_known({"full_attention", "sliding_attention"});
  const Settings own = kinds.section(slides ? "sliding_attention" : "full_attention");
  Json values = slides ? Json{{"rope_theta", sliding_theta}} : Json::object();
  values.update(own.values());
  if (!slides) values.update(source_.config.section("rope_scaling").values());
  return rotary_of({values, own.origin()});
}

bool LlamaLike::slides(int block, bool fallback) const {
  const Json* kinds = source_.config.find("layer_types");
  if (kinds == nullptr) return fallback;
  const Json kind = kinds->is_array() && block < std::ssize(*kinds) ? (*kinds)[block] : Json();
  if (kind != "full_attention" && kind != "sliding_attention") {
    source_.config.refuse("layer_types", "each layer must be full_attention or sliding_attention");
  }
  return kind == "sliding_attention";
}

int LlamaLike::window(int fallback) const {
  return static_cast<int>(source_.size({"sliding_window"}, source_.mentions("sliding_window") ? 0 : fallback));
}

ExpertsSpec LlamaLike::experts(const std::string& name, Source::Spellings count_keys, int count, int chosen,
                               int64_t width) {
  ExpertsSpec experts{.count = source_.count(count_keys, count),
                      .chosen = source_.count({"num_experts_per_tok"}, chosen),
                      .normalizes = source_.flag("norm_topk_prob", false),
                      .router = {name + ".gate"},
                      .name = name + ".experts",
                      .separate = SeparateExperts{"gate_proj", "up_proj", "down_proj"},
                      .width = width,
                      .activation = mlp.activation};
  if (experts.count > ExpertChoices::kMostExperts || experts.chosen > experts.count) {
    throw InputError("{}: a token chooses {} of {} experts; there must be at least as many, and at most {}",
                     source_.config.origin(), experts.chosen, experts.count, ExpertChoices::kMostExperts);
  }
  if (has_in_blocks(experts.name + ExpertsSpec::kGateUp)) experts.stacked.emplace();
  spec.router_loss_weight = source_.number("router_aux_loss_coef", 0.001);
  spec.asks_for_router_loss = source_.flag("output_router_logits", false);
  return experts;
}

bool LlamaLike::has_in_blocks(const std::string& tensor) const {
  for (int block = 0; block < layers_; ++block) {
    if (source_.has(fmt::format("{}layers.{}.{}", base_, block, tensor))) return true;
  }
  return false;
}

std::vector<SublayerSpec> LlamaLike::usual_sublayers(const BranchSpec& feed_forward) const {
  return {{{norm("input_layernorm")}, {attention}}, {{norm("post_attention_layernorm")}, {feed_forward}}};
}

ModelSpec LlamaLike::finish(const std::function<std::vector<SublayerSpec>(int block)>& sublayers_of) {
  for (int block = 0; block < layers_; ++block)
    spec.decoder.blocks.push_back({fmt::format("{}layers.{}", base_, block), sublayers_of(block)});
  return spec;
}

}  // namespace partita
