#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/language_codes.h"

namespace partita {

// What a text is to a model with an encoder. Only the tokenizers for translation heed it.
struct TextRole {
  bool is_target = false;
  std::optional<int32_t> language;  // the id of its code, if the tokenizer frames texts with one
};

// A model folder's tokenizer. Const methods are thread-safe.
class Tokenizer {
 public:
  struct Encoding {
    std::vector<int32_t> ids;
    bool truncated = false;
  };

  // Whether `folder` holds a vocabulary file, or names ByT5's class, which needs none.
  static bool exists_in(const std::filesystem::path& folder);

  // Throws InputError naming the file and the cause.
  static Tokenizer load(const std::filesystem::path& folder) { return load(folder, folder); }
  // As if it lay beside another folder's config.json, as an adapter's tokenizer belongs beside its base's.
  static Tokenizer load(const std::filesystem::path& folder, const std::filesystem::path& beside);

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // With special tokens, which `max_length` counts and a cut keeps. Throws InputError if `text` is not UTF-8 or the
  // special tokens alone exceed `max_length`.
  Encoding encode(std::string_view text, std::optional<int64_t> max_length = {}, TextRole role = {}) const;

  // Without special tokens around the text, and uncut. Throws InputError if `text` is not UTF-8.
  std::vector<int32_t> encode_plain(std::string_view text, TextRole role = {}) const;

  // How many special tokens encode() puts before the text.
  int64_t leading_specials(TextRole role = {}) const;

  // The highest id plus one, added tokens included.
  int32_t size() const;

  // transformers' eos_token_id, if the folder or the tokenizer class gives one.
  std::optional<int32_t> end_token() const;

  // The texts of "bos_token" and the like, as a chat template gets them.
  const std::map<std::string, std::string>& named_tokens() const;

  // The tokens that are cut out of a text whole, such as the marks of a chat's turns, by their texts.
  const std::map<std::string, int32_t>& added_tokens() const;

  // The id of a source's token with exactly this text.
  std::optional<int32_t> find(const std::string& token) const;

  const LanguageCodes& languages() const;

  // The bytes that a token adds in the middle of a target, which may be part of a character. A special token gives its
  // text, and an id outside the vocabulary nothing.
  std::string token_bytes(int32_t id) const;

  // Skips special tokens and ids outside the vocabulary. Always valid UTF-8.
  std::string decode(std::span<const int32_t> ids, TextRole role = {.is_target = true}) const;
  // Whether decoding may read it together with the next token, as part of one run of bytes.
  bool joins_next_token(int32_t id) const;
  // Whether decoding removes the spaces before punctuation.
  bool cleans_up_spaces() const;

 private:
  struct Pipeline;
  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace partita
