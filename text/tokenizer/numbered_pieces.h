#pragma once

#include <filesystem>

#include "text/tokenizer/sentencepiece_rules.h"
#include "text/tokenizer/whole_text_model.h"

namespace partita {

// Marian's and M2M-100's vocabulary: a SentencePiece model cuts the text, and a vocab.json numbers the pieces.
class NumberedPieces final : public WholeTextModel {
 public:
  struct Options {
    std::string unknown;                // the piece that stands for those which the vocabulary lacks
    std::vector<std::string> appended;  // pieces whose ids follow the file's
    bool is_marian = false;             // a text may open with a code such as >>fr<<, and no marker survives decoding
  };

  NumberedPieces(const std::filesystem::path& model, const std::filesystem::path& vocabulary, const Options& options);

  void encode(std::string_view text, std::vector<int32_t>& ids) const override;
  int32_t size() const override { return static_cast<int32_t>(pieces_.size()); }
  std::string_view piece(int32_t id) const override { return pieces_[id]; }
  std::optional<int32_t> find(std::string_view piece) const override { return ids_.find(piece); }

  std::string join(const std::vector<std::string>& tokens) const override;
  std::string bytes_of(const std::string& token) const override;

 private:
  SentencePieceRules rules_;
  std::vector<std::string> pieces_;  // empty for an id that the file skips
  Trie ids_;
  int32_t unknown_id_;
  bool is_marian_;
};

}  // namespace partita
