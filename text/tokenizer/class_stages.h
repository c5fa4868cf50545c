#pragma once

#include "io/settings.h"
#include "text/tokenizer/tokenizer_class.h"

// The stages that transformers builds, in the form of tokenizer.json. `config` is tokenizer_config.json or null.
namespace partita {

// Whether a tokenizer.json's vocabulary is spelled as the class's stages need. With another, they would drop text.
bool suits_class(const Settings& stages, TokenizerClass kind);

// Puts a named class's normalizer, pre-tokenizer, model options and decoder around the vocabulary of `stages`.
void use_class_stages(Json& stages, TokenizerClass kind, const Settings& config);

// The generic class's stages around the vocabulary of a tokenizer.model.
void use_generic_stages(Json& stages);

// Replaces the word pattern where fix_mistral_regex asks for it. `model_config` is config.json or null.
void fix_mistral_pattern(Json& stages, const Settings& config, const Settings& model_config);

}  // namespace partita
