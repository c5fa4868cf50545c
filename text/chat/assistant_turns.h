#pragma once

#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

// Where the assistant speaks in a rendered conversation. Each function may throw InputError.
namespace partita {

struct MarkedIds {
  std::vector<int32_t> ids;
  std::vector<bool> is_assistants;  // for each of them
};

// The tokens of a whole conversation. Those of an assistant's turn run from the end of the generation prompt through
// the turn's closing tokens. A template's {% generation %} blocks say where that is. Without any, the turns are found
// by rendering the conversation's beginnings, and a conversation in which those do not fit together is refused.
MarkedIds mark_assistant_turns(const ChatTemplate& chat, const Tokenizer& tokenizer, const Conversation& conversation);

// The text with a generation prompt, whose earlier turns are as the function above gives them.
std::string render_prompt_as_marked(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                    const Conversation& conversation);

// The added token with which the template closes an assistant's last turn, if it has one.
std::optional<int32_t> end_of_turn_token(const ChatTemplate& chat, const Tokenizer& tokenizer);

}  // namespace partita
