#pragma once

#include "model/families/family.h"

namespace partita {

// Where BART's relatives differ, in their layers and in their defaults.
struct BartKind {
  enum class Positions { learned, sinusoids, fairseq_sinusoids };

  Positions positions = Positions::learned;
  NormPlace norm_place = NormPlace::after;  // with norms before the branches, each stack ends in one
  bool has_embedding_norm = false;
  bool has_logit_bias = true;
  int64_t vocabulary = 50265;
  const char* activation = "gelu";
  bool scales_embedding = false;
  double attention_dropout = 0;
  double layerdrop = 0;
  int32_t pad = 1;
  int32_t start = 2;
  DefaultTokens tokens{.end = 2, .forced_end = 2};
};

ModelSpec describe_bart_like(const Source& source, const BartKind& kind);

// What the names of the tensors begin with.
std::string base_of_bart(const Source& source);

}  // namespace partita
