#include "text/tokenizer/decoding_stream.h"

#include <utility>

namespace partita {

// Later tokens may finish a character, or spoil a run of bytes. Where spaces are cleaned up, they may also remove one
// before a short word, as in "do n't".
std::string DecodingStream::add(int32_t token, bool is_last) {
  constexpr std::string_view kReplacement = "\xEF\xBF\xBD";
  constexpr size_t kLongestCleanUp = 4;  // bytes from such a space on
  tokens_.push_back(token);
  if (!is_last && tokenizer_.joins_next_token(token)) return "";
  const std::string all = tokenizer_.decode(tokens_);
  std::string_view text = all;
  while (!is_last && text.ends_with(kReplacement)) text.remove_suffix(kReplacement.size());
  while (!is_last && tokenizer_.cleans_up_spaces()) {
    const size_t space = text.rfind(' ');
    if (space == std::string_view::npos || space + kLongestCleanUp < text.size()) break;
    text = text.substr(0, space);
  }
  if (text.size() <= given_) return "";
  return std::string(text.substr(std::exchange(given_, text.size())));
}

}  // namespace partita
