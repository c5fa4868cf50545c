#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace partita {

// The parts of a SentencePiece model that a tokenizer needs.
struct SentencePieceModel {
  enum class Algorithm { kUnigram = 1, kBpe = 2 };
  enum class Kind { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kByte = 6 };
  struct Piece {
    std::string text;  // valid UTF-8
    float score = 0;
    Kind kind = Kind::kNormal;
  };

  Algorithm algorithm = Algorithm::kUnigram;
  std::vector<Piece> pieces;
  std::string charsmap;  // empty where text is not normalized
  bool byte_fallback = false;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool marks_word_starts = true;  // a space becomes a marker, and belongs to the piece after it
};

// Refuses a model of another algorithm than `expected`, or than either of the two.
SentencePieceModel read_sentencepiece(const std::filesystem::path& path,
                                      std::optional<SentencePieceModel::Algorithm> expected = {});

}  // namespace partita
