#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "text/field.h"

namespace partita {

// Joins tokens into text.
using Decoder = std::function<std::string(std::span<const std::string_view> tokens)>;

// From tokenizer.json's "decoder".
Decoder make_decoder(const Field& stage);

// transformers' clean_up_tokenization_spaces: drops the space before punctuation and English contractions.
std::string clean_up_spaces(std::string text);

}  // namespace partita
