#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/ops.h"

// A model's structure, with the checkpoint's name for each weight. A module's tensors are <name>.weight and
// <name>.bias. Names inside a block follow the block's.
namespace partita {

struct LinearSpec {
  std::string name;
  bool has_bias = false;
  bool transposed = false;  // stored as [inputs, outputs]

  bool operator==(const LinearSpec&) const = default;
};

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::rms;
  float epsilon = 0;
  bool has_weight = true;  // a layer norm then has a bias too

  bool operator==(const NormSpec&) const = default;
};

struct SeparateProjections {
  LinearSpec query, key, value;

  bool operator==(const SeparateProjections&) const = default;
};

// One matrix of `groups` equal parts, each with its queries, then its keys, then its values.
struct FusedProjections {
  LinearSpec all;
  int groups = 1;

  bool operator==(const FusedProjections&) const = default;
};

struct SelfAttentionSpec {
  Heads heads;
  std::variant<SeparateProjections, FusedProjections> inputs;
  LinearSpec output;
  std::optional<NormSpec> query_norm, key_norm;  // over each head, before rotary positions

  bool operator==(const SelfAttentionSpec&) const = default;
};

struct CrossAttentionSpec {
  Heads heads;
  SeparateProjections inputs;
  LinearSpec output;

  bool operator==(const CrossAttentionSpec&) const = default;
};

// down(activation(up(x))), or with a gate, down(activation(gate(x)) * up(x)).
struct MlpSpec {
  int64_t width = 0;
  Activation activation = Activation::relu;
  LinearSpec up;
  LinearSpec down;
  std::optional<LinearSpec> gate;

  bool operator==(const MlpSpec&) const = default;
};

// A layer whose result is added to the residual stream.
using BranchSpec = std::variant<SelfAttentionSpec, CrossAttentionSpec, MlpSpec>;

enum class NormPlace {
  before,     // x += branches(norm(x))
  after,      // x = norm(x + branch(x))
  replacing,  // x = norm(x), and then x += branch(x)
};

// One update of the residual stream. Several branches run in parallel on it, as in GPT-J.
struct SublayerSpec {
  std::vector<NormSpec> norms;  // one for all branches, or one for each
  std::vector<BranchSpec> branches;
  NormPlace place = NormPlace::before;

  bool operator==(const SublayerSpec&) const = default;
};

struct BlockSpec {
  std::string name;
  std::vector<SublayerSpec> sublayers;

  bool operator==(const BlockSpec&) const = default;
};

// A table of vectors that are added to the embeddings. Position p is row p + offset.
struct LearnedPositions {
  std::string table;
  int64_t count = 0;
  int64_t offset = 0;

  bool operator==(const LearnedPositions&) const = default;
};

// As in RotaryOp.
struct RotaryPositions {
  std::vector<float> frequencies;
  bool interleaved = false;
  float factor = 1;

  bool operator==(const RotaryPositions&) const = default;
};

// Each head adds scale * slope * key to its scores.
struct AlibiPositions {
  int heads = 0;
  float scale = 1;
  bool rounds_to_bf16 = false;  // the slope, the key's position and their product

  bool operator==(const AlibiPositions&) const = default;
};

// A learned bias for each head and bucket of distances, shared by a stack's self-attention layers.
struct BucketedPositions {
  std::string table;
  int buckets = 0;
  int max_distance = 0;
  int heads = 0;

  bool operator==(const BucketedPositions&) const = default;
};

// Where training drops values.
struct DropoutRates {
  float embedding = 0;  // after its norm
  float attention = 0;  // the softmax's weights
  float attention_output = 0;
  float activation = 0;
  float mlp_output = 0;
  float final = 0;              // after the final norm
  bool joins_branches = false;  // a sublayer's branches share the last one's mask

  bool operator==(const DropoutRates&) const = default;
};

// An encoder or a decoder.
struct StackSpec {
  std::string embedding;  // a tensor's name
  float embedding_scale = 1;
  std::optional<LinearSpec> project_in;
  std::variant<LearnedPositions, RotaryPositions, AlibiPositions, BucketedPositions> positions;
  std::optional<NormSpec> embedding_norm;
  std::vector<BlockSpec> blocks;
  std::optional<NormSpec> final_norm;
  bool causal = true;
  DropoutRates dropout;

  bool operator==(const StackSpec&) const = default;
};

struct NamedShape {
  std::string name;
  std::vector<int64_t> shape;
  bool trains = true;

  bool operator==(const NamedShape&) const = default;
};

// What transformers takes for a config.json that does not mention them.
struct DefaultTokens {
  std::optional<int32_t> end;
  std::optional<int32_t> forced_end;

  bool operator==(const DefaultTokens&) const = default;
};

// LoRA on a model whose own weights are frozen. The adapter's tensors have the names that PEFT's files give them.
struct AdapterSpec {
  static constexpr std::string_view kPrefix = "base_model.model.";
  static bool owns(std::string_view tensor) { return tensor.starts_with(kPrefix); }

  // A linear module gains scale * dropout(input) * A^T * B^T.
  struct Module {
    std::string name;
    int64_t rank = 0;
    float scale = 1;

    std::string a() const { return name + ".lora_A.weight"; }
    std::string b() const { return name + ".lora_B.weight"; }
    bool operator==(const Module&) const = default;
  };

  std::map<std::string, Module> modules;  // by the base's name for each
  // The tensors that train whole, by the base's names. Token embeddings and the LM head are not among them: they may be
  // tied in the base, so the ModelSpec names the adapter's tensors for them.
  std::map<std::string, std::string> copies;
  float dropout = 0;

  bool operator==(const AdapterSpec&) const = default;
};

struct ModelSpec {
  int64_t hidden = 0;
  int64_t embedding_width = 0;  // `hidden`, unless it is projected in and out
  int64_t stored_vocabulary = 0;
  int64_t vocabulary = 0;  // more than is stored, if the tokenizer has more
  std::optional<int64_t> position_limit;

  std::optional<StackSpec> encoder;
  StackSpec decoder;
  std::optional<LinearSpec> project_out;
  std::string head;  // the LM head's tensor: the embedding's when they are tied
  std::optional<NamedShape> head_bias;
  float head_scale = 1;  // on the decoder's final norm

  int32_t padding_id = -1;                 // the embedding that looking it up does not train, if any
  std::optional<std::string> untrainable;  // why the model can be evaluated but not trained

  DefaultTokens default_tokens;
  // With an encoder, labels become decoder inputs by a shift right, behind the start token, with the pad token for
  // ignored ones.
  int32_t decoder_start_token = 0;
  int32_t pad_token = 0;

  std::optional<AdapterSpec> adapter;

  bool operator==(const ModelSpec&) const = default;
};

// Less what training alone, or generation alone, depends on.
inline ModelSpec function_of(ModelSpec spec) {
  spec.decoder.dropout = {};
  if (spec.encoder) spec.encoder->dropout = {};
  spec.position_limit = std::nullopt;
  spec.padding_id = -1;
  spec.untrainable = std::nullopt;
  spec.default_tokens = {};
  return spec;
}

}  // namespace partita
