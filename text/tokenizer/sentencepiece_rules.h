#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/character_map.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/trie.h"

namespace partita {

// Turns text into pieces and back as the SentencePiece library does. The stages of tokenizers only come close to it:
// they normalize by graphemes, add up scores in another type, and lose the text of an unknown piece.
class SentencePieceRules {
 public:
  // `file` is for errors.
  SentencePieceRules(SentencePieceModel model, const std::string& file);

  // A run of unknown characters is one piece, or its bytes if the model has byte fallback.
  std::vector<std::string> split(std::string_view text) const;

  // A piece that the model lacks stands for itself, with its space markers.
  std::string join(const std::vector<std::string>& pieces) const;

 private:
  using Piece = SentencePieceModel::Piece;

  const Piece* find(std::string_view text) const;
  // The size of the longest user-defined piece that starts `text`, or 0.
  size_t symbol_at(std::string_view text) const;

  std::string normalize(std::string_view text) const;
  std::vector<std::string_view> likeliest_cut(std::string_view text) const;
  std::vector<std::string_view> merged_cut(std::string_view text) const;

  SentencePieceModel model_;
  std::optional<CharacterMap> character_map_;
  Trie pieces_, symbols_;  // to indices of the model's pieces
  float unknown_score_ = 0;
};

}  // namespace partita
