#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/ops.h"
#include "model/limits.h"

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
  float offset = 0;        // added to the weight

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

// As in RotaryOp.
struct RotaryPositions {
  std::vector<float> frequencies;
  bool interleaved = false;
  float factor = 1;

  bool operator==(const RotaryPositions&) const = default;
};

struct SelfAttentionSpec {
  Heads heads;
  std::variant<SeparateProjections, FusedProjections> inputs;
  LinearSpec output;
  std::optional<RotaryPositions> rotary;
  std::optional<NormSpec> query_norm, key_norm;  // before rotary positions
  bool norms_each_head = true;                   // or else all queries together, and all keys
  std::optional<std::string> sinks;              // a tensor's name; see PositionBias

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
  std::optional<LinearSpec> gate;  // if it is `up` too, that module has the gate and then up

  bool operator==(const MlpSpec&) const = default;
};

// Expert e has the modules <name>.e.<gate>, and so on.
struct SeparateExperts {
  std::string gate, up, down;

  bool operator==(const SeparateExperts&) const = default;
};

// The tensors <name>.gate_up_proj and <name>.down_proj each hold a matrix for every expert.
struct StackedExperts {
  bool has_bias = false;  // in a tensor whose name adds _bias
  bool transposed = false;

  bool operator==(const StackedExperts&) const = default;
};

// Gated MLPs, of which the router chooses a few for each token, as in RouteOp.
struct ExpertsSpec {
  static constexpr const char* kGateUp = ".gate_up_proj";
  static constexpr const char* kDown = ".down_proj";

  int count = 0;
  int chosen = 0;
  bool normalizes = false;
  LinearSpec router;
  std::string name;
  std::optional<StackedExperts> stacked;
  std::optional<SeparateExperts> separate;  // beside `stacked`, only names by which LoRA may choose them
  int64_t width = 0;
  std::optional<Activation> activation;  // without one, that of ClampedSwigluOp
  std::optional<MlpSpec> shared;         // every token's, times the sigmoid of `shared_gate`
  LinearSpec shared_gate;

  bool operator==(const ExpertsSpec&) const = default;
};

// A layer whose result is added to the residual stream.
using BranchSpec = std::variant<SelfAttentionSpec, CrossAttentionSpec, MlpSpec, ExpertsSpec>;

enum class NormPlace {
  before,     // x += branches(norm(x))
  after,      // x = norm(x + branch(x))
  replacing,  // x = norm(x), and then x += branch(x)
};

// One update of the residual stream. Several branches run in parallel on it.
struct SublayerSpec {
  std::vector<NormSpec> norms;  // one for all branches, or one for each
  std::vector<BranchSpec> branches;
  NormPlace place = NormPlace::before;
  // On a lone branch's result, before it is added.
  std::optional<NormSpec> result_norm;
  float result_scale = 1;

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
  bool trains = true;

  bool operator==(const LearnedPositions&) const = default;
};

// The same from a formula: the sines of (p + offset) * frequency, and then as many of the cosines as there is room for.
struct SinusoidalPositions {
  std::vector<double> frequencies;
  int64_t offset = 0;
  std::optional<int32_t> uncounted_token;  // gets no vector, and in a row that was not sampled no position

  bool operator==(const SinusoidalPositions&) const = default;
};

// Each head adds scale * slope * key to its scores.
struct AlibiPositions {
  int heads = 0;
  float scale = 1;
  bool rounds_to_bf16 = false;  // the slope, the key's position and their product

  bool operator==(const AlibiPositions&) const = default;
};

// A learned bias for each head and bucket of distances, in self-attention.
struct BucketedPositions {
  std::vector<std::string> tables;  // one for all blocks, or one for each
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
  float layer = 0;              // whole blocks, for all rows of a step
  bool joins_branches = false;  // a sublayer's branches share the last one's mask

  bool operator==(const DropoutRates&) const = default;
};

// An encoder or a decoder.
struct StackSpec {
  std::string embedding;  // a tensor's name
  float embedding_scale = 1;
  std::optional<LinearSpec> project_in;
  // Rotary ones are each attention's own.
  std::variant<std::monostate, LearnedPositions, SinusoidalPositions, AlibiPositions, BucketedPositions> positions;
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
    int experts = 0;  // if it adapts theirs, A has their rows one after another, and B their columns in turn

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
  int64_t context_length = 0;  // as its config states it, if positions go on beyond that

  std::optional<StackSpec> encoder;
  StackSpec decoder;
  std::optional<LinearSpec> project_out;
  std::string head;  // the LM head's tensor: the embedding's when they are tied
  std::optional<NamedShape> head_bias;
  float head_scale = 1;              // on the decoder's final norm
  float logit_cap = 0;               // as in Kernels::cap
  std::vector<std::string> carried;  // how the names begin of tensors that are never read, but are saved with the rest

  bool embeds_token_types = false;         // transformers adds their embeddings, even for a type of 0
  int32_t padding_id = -1;                 // the embedding that looking it up does not train, if any
  std::optional<std::string> untrainable;  // why the model can be evaluated but not trained

  std::optional<float> router_loss_weight;  // of the auxiliary loss, if it has experts
  bool asks_for_router_loss = false;        // under any trainer; TRL's add it without being asked
  DefaultTokens default_tokens;
  // With an encoder, labels become decoder inputs by a shift right, behind the start token, with the pad token for
  // ignored ones.
  int32_t decoder_start_token = 0;
  int32_t pad_token = 0;
  bool starts_with_last_label = false;  // which is a language's code, in place of the start token

  std::optional<AdapterSpec> adapter;

  bool operator==(const ModelSpec&) const = default;
};

// The most tokens that a row may have.
inline int64_t most_positions(const ModelSpec& spec) {
  return std::min(kLongestRow, spec.position_limit.value_or(std::max(kUsualRow, spec.context_length)));
}

// Less what training alone, or generation alone, depends on.
inline ModelSpec function_of(ModelSpec spec) {
  spec.decoder.dropout = {};
  if (spec.encoder) spec.encoder->dropout = {};
  spec.position_limit = std::nullopt;
  spec.padding_id = -1;
  spec.untrainable = std::nullopt;
  spec.router_loss_weight = std::nullopt;
  spec.asks_for_router_loss = false;
  spec.default_tokens = {};
  return spec;
}

}  // namespace partita
