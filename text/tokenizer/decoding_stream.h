#pragma once

#include "text/tokenizer/tokenizer.h"

namespace partita {

// Turns tokens into text as they come. The pieces add up to what Tokenizer::decode gives for all of them.
class DecodingStream {
 public:
  explicit DecodingStream(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // The text that is new, and that no later token can change. It may be empty.
  std::string add(int32_t token, bool is_last);

 private:
  const Tokenizer& tokenizer_;
  std::vector<int32_t> tokens_;
  size_t given_ = 0;  // bytes
};

}  // namespace partita
