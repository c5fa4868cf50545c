#pragma once

#include "runtime/data/chat_rows.h"
#include "runtime/data/example.h"
#include "text/tokenizer/tokenizer.h"

// A conversation's tokens, as TRL's SFT makes them. Each function may throw InputError.
namespace partita {

struct ChatLoss {
  bool assistant_only = false;
  bool completion_only = true;
};

// Sets the example's source and input. A last turn of the assistant's, or a completion, is left out as its reference.
// Returns the other turns.
Json set_chat_prompt(const ChatTemplate& chat, const Tokenizer& tokenizer, const ChatRow& row, Example& example);

// Sets its inputs, and beside each the label that transformers would take.
void set_chat_labels(const ChatTemplate& chat, const Tokenizer& tokenizer, const ChatRow& row, ChatLoss loss,
                     Example& example);

}  // namespace partita
