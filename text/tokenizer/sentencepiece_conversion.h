#pragma once

#include <filesystem>

#include "io/settings.h"
#include "text/tokenizer/tokenizer_class.h"

namespace partita {

// What transformers takes from a SentencePiece model, in the form of tokenizer.json.
struct ConvertedModel {
  Json stages;   // the vocabulary, and the normalizer
  Json symbols;  // the pieces that are matched whole, in the form of "added_tokens"
};

// `config` is tokenizer_config.json or null.
ConvertedModel convert_t5_model(const std::filesystem::path& path, const Settings& config);

ConvertedModel convert_bpe_model(const std::filesystem::path& path);

// `config` is as above, in the next too.
ConvertedModel convert_pegasus_model(const std::filesystem::path& path, const Settings& config);

// For mBART, mBART-50 and NLLB, whose ids are fairseq's.
ConvertedModel convert_fairseq_model(const std::filesystem::path& path, TokenizerClass kind, const Settings& config);

}  // namespace partita
