#pragma once

#include <string>

#include "io/settings.h"
#include "text/tokenizer/subword_model.h"
#include "text/tokenizer/trie.h"

namespace partita {

// Cuts a word into the pieces with the highest total score.
class Unigram final : public SubwordModel {
 public:
  // From tokenizer.json's "model".
  explicit Unigram(const Settings& stage);

  void encode(std::string_view word, std::vector<int32_t>& ids) const override;
  int32_t size() const override { return static_cast<int32_t>(pieces_.size()); }
  std::string_view piece(int32_t id) const override { return pieces_[id]; }
  std::optional<int32_t> find(std::string_view piece) const override { return trie_.find(piece); }

 private:
  void append_unknown(std::string_view text, std::vector<int32_t>& ids) const;

  std::vector<std::string> pieces_;
  std::vector<double> scores_;
  Trie trie_;
  int32_t unknown_id_;
  double unknown_score_;
  bool falls_back_to_bytes_;
};

}  // namespace partita
