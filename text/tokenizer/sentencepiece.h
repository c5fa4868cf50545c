#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace partita {

// The parts of a SentencePiece model that a tokenizer needs.
struct SentencePieceModel {
  enum class Algorithm { kUnigram = 1, kBpe = 2 };
  enum class Kind { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };
  struct Piece {
    std::string text;  // valid UTF-8
    float score = 0;
    Kind kind = Kind::kNormal;
  };

  std::vector<Piece> pieces;
  std::string charsmap;  // empty where text is not normalized
  bool byte_fallback = false;
};

// Refuses a model of another algorithm.
SentencePieceModel read_sentencepiece(const std::filesystem::path& path, SentencePieceModel::Algorithm expected);

}  // namespace partita
