#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// A model folder's tokenizer. Const methods are thread-safe.
class Tokenizer {
 public:
  struct Encoding {
    std::vector<int32_t> ids;
    bool truncated = false;
  };

  // Whether `folder` holds tokenizer.json or spiece.model.
  static bool exists_in(const std::filesystem::path& folder);

  // Throws InputError naming the file and the cause.
  static Tokenizer load(const std::filesystem::path& folder);

  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // With special tokens, which `max_length` counts and a cut keeps. Throws InputError if `text` is not UTF-8 or the
  // special tokens alone exceed `max_length`.
  Encoding encode(std::string_view text, std::optional<int64_t> max_length = {}) const;

  // Skips special tokens and ids outside the vocabulary. Always valid UTF-8.
  std::string decode(std::span<const int32_t> ids) const;

 private:
  struct Pipeline;
  explicit Tokenizer(std::unique_ptr<const Pipeline> pipeline);

  std::unique_ptr<const Pipeline> pipeline_;
};

}  // namespace partita
