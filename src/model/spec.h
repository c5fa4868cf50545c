#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/weight_ops.h"
#include "kernels/ops.h"

// A model's structure, with the checkpoint's name for each weight. Names inside a block follow the block's prefix.
namespace partita {

struct AttentionWeights {
  std::string query, key, value, output;
};

struct SelfAttentionSpec {
  Heads heads;
  AttentionWeights weights;
};

struct CrossAttentionSpec {
  Heads heads;
  AttentionWeights weights;
};

// down(activation(up(x)) * factor(x))
struct MlpSpec {
  int64_t width = 0;
  Activation activation = Activation::relu;
  std::string up;
  std::optional<std::string> factor;
  std::string down;
};

// x += branch(norm(x))
struct StageSpec {
  std::string norm;
  std::variant<SelfAttentionSpec, CrossAttentionSpec, MlpSpec> branch;
};

// A learned bias for each head and bucket of distances, shared by a stack's self-attention layers.
struct BucketedBiasSpec {
  std::string table;
  int buckets = 0;
  int max_distance = 0;
  int heads = 0;
};

struct StackSpec {
  std::string block_prefix;  // followed by the block's number and a dot
  int blocks = 0;
  std::vector<StageSpec> stages;
  BucketedBiasSpec positions;
  bool causal = false;
  std::string final_norm;
};

struct ModelSpec {
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  float norm_epsilon = 0;
  std::string embedding;
  std::string head;      // the embedding's name when they are tied
  float head_scale = 1;  // on the head's input
  StackSpec encoder;
  StackSpec decoder;
  // Labels become decoder inputs by a shift right, behind the start token, with the pad token for ignored ones.
  int32_t decoder_start_token = 0;
  int32_t pad_token = 0;
  int32_t default_end_token = 0;  // for a config.json that does not mention one
};

}  // namespace partita
