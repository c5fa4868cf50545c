#pragma once

#include <string>
#include <unordered_map>

#include "io/settings.h"
#include "text/tokenizer/subword_model.h"

namespace partita {

// Byte-pair encoding: starts from a word's characters, and keeps joining the neighbours whose merge is listed first.
class Bpe final : public SubwordModel {
 public:
  // From tokenizer.json's "model".
  explicit Bpe(const Settings& stage);
  Bpe(const Bpe&) = delete;
  Bpe& operator=(const Bpe&) = delete;

  void encode(std::string_view word, std::vector<int32_t>& ids) const override;
  int32_t size() const override { return static_cast<int32_t>(pieces_.size()); }
  std::string_view piece(int32_t id) const override { return pieces_[id]; }
  std::optional<int32_t> find(std::string_view piece) const override;

 private:
  struct Merge {
    int32_t rank, id;
  };

  void read_vocabulary(const Settings& vocabulary);
  void read_merges(const Settings& list);
  int32_t id_of(std::string_view piece, const Settings& user) const;

  bool append_byte_pieces(std::string_view character, std::vector<int32_t>& ids) const;
  std::vector<int32_t> character_ids(std::string_view word) const;

  std::vector<std::string> pieces_;
  std::unordered_map<std::string_view, int32_t> ids_;  // views `pieces_`
  std::unordered_map<uint64_t, Merge> merges_;         // by the two ids
  std::optional<int32_t> unknown_id_;                  // without one, an unknown character is dropped
  bool fuses_unknown_, falls_back_to_bytes_, prefers_whole_words_;
};

}  // namespace partita
