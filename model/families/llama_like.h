#pragma once

#include "model/families/family.h"

namespace partita {

// Where the relatives' defaults differ.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t hidden = 4096;
  int64_t mlp_width = 11008;
  int layers = 32;
  int heads = 32;
  int key_heads = 0;      // 0: one for each head
  int64_t head_size = 0;  // 0: the hidden size over the heads
  RotaryDefaults rotary;
  double epsilon = 1e-6;
  float norm_offset = 0;
  bool is_tied = false;
  std::optional<int32_t> pad;
  std::optional<int32_t> end;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
};

// A decoder with Llama's names and keys. A family changes the parts in which it differs, and then adds the blocks.
class LlamaLike {
 public:
  // `prefix` and `head` are for a model that lies inside another.
  LlamaLike(const Source& source, const LlamaDefaults& defaults, const std::string& prefix = "model.",
            const std::string& head = "lm_head.weight");

  NormSpec norm(const std::string& module) const;
  MlpSpec gated_mlp(const std::string& module, int64_t width, bool has_bias = false) const;
  void set_attention_biases(bool on_inputs, bool on_output);
  void read_attention_bias(bool fallback);
  // attention_bias, and mlp_bias for the result.
  MlpSpec read_llamas_biases();
  void add_query_and_key_norms(bool over_each_head);
  // The same rotary positions in every layer.
  void read_rotary() { attention.rotary = rotary_of(rope_section(source_)); }
  RotaryPositions rotary_of(const Settings& rope);
  // In a family that has some for each kind of layer. rope_scaling and rope_theta are those of full attention.
  RotaryPositions rotary_of_kind(bool slides, double sliding_theta);

  // By layer_types, or else `fallback`.
  bool slides(int block, bool fallback) const;
  // 0 for none.
  int window(int fallback) const;

  // Experts in the module `name`, under Qwen's names. `count_keys` are the spellings of their number.
  ExpertsSpec experts(const std::string& name, Source::Spellings count_keys, int count, int chosen, int64_t width);
  // Whether the checkpoint has such a tensor in any block.
  bool has_in_blocks(const std::string& tensor) const;

  // Attention and then `feed_forward`, each behind its norm.
  std::vector<SublayerSpec> usual_sublayers(const BranchSpec& feed_forward) const;
  // Adds the sublayers of each block, and returns the model.
  ModelSpec finish(const std::function<std::vector<SublayerSpec>(int block)>& sublayers_of);

  ModelSpec spec;
  SelfAttentionSpec attention;
  MlpSpec mlp;

 private:
  const Source& source_;
  LlamaDefaults defaults_;
  std::string base_;
  int layers_;
};

}  // namespace partita
