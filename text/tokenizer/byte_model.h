#pragma once

#include "text/tokenizer/whole_text_model.h"

namespace partita {

// ByT5's vocabulary: a few special tokens, and then one token for each byte.
class ByteModel final : public WholeTextModel {
 public:
  explicit ByteModel(std::vector<std::string> specials);

  void encode(std::string_view text, std::vector<int32_t>& ids) const override;
  int32_t size() const override { return static_cast<int32_t>(pieces_.size()); }
  std::string_view piece(int32_t id) const override { return pieces_[id]; }
  std::optional<int32_t> find(std::string_view piece) const override;

  // Drops the bytes that are not UTF-8.
  std::string join(const std::vector<std::string>& tokens) const override;
  std::string bytes_of(const std::string& token) const override;

 private:
  std::vector<std::string> pieces_;
  int32_t first_byte_;
};

}  // namespace partita
