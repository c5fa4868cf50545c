#include "runtime/data/chat_examples.h"

#include <algorithm>

#include "core/error.h"
#include "text/chat/assistant_turns.h"

namespace partita {

// As under TRL, a prompt that ends with the assistant's turn is continued.
Json set_chat_prompt(const ChatTemplate& chat, const Tokenizer& tokenizer, const ChatRow& row, Example& example) {
  const Conversation& whole = row.conversation;
  const int64_t turns = row.prompt_turns.value_or(whole.size() - (whole.is_assistants(whole.size() - 1) ? 1 : 0));
  if (turns == 0) throw InputError("the conversation has only the assistant's turn, so there is no prompt");
  const bool continues = turns == whole.size() && whole.is_assistants(turns - 1);
  example.input =
      continues ? chat.render_unfinished(whole) : chat.render(whole.start(turns), /*generation_prompt=*/true).text;
  example.source = tokenizer.encode_plain(*example.input);
  if (turns < whole.size() && example.references.empty()) example.references = {whole.messages[turns]["content"]};
  return whole.start(turns).messages;
}

void set_chat_labels(const ChatTemplate& chat, const Tokenizer& tokenizer, const ChatRow& row, ChatLoss loss,
                     Example& example) {
  const Conversation& whole = row.conversation;
  if (loss.assistant_only) {
    const auto [ids, is_assistants] = mark_assistant_turns(chat, tokenizer, whole);
    if (std::ranges::count(is_assistants, true) == 0)
      throw InputError("assistant_only_loss finds no token of the assistant's in the conversation");
    example.labels = example.inputs = ids;
    for (size_t i = 0; i < ids.size(); ++i) example.labels[i] = is_assistants[i] ? ids[i] : kIgnoredLabel;
  } else {
    example.labels = example.inputs = tokenizer.encode_plain(chat.render(whole, /*generation_prompt=*/false).text);
  }
  if (!row.prompt_turns || !loss.completion_only) return;

  // The completion begins where the ids part from those of the prompt alone.
  const Conversation prompt = whole.start(*row.prompt_turns);
  const TokenIds ids =
      tokenizer.encode_plain(loss.assistant_only ? render_prompt_as_marked(chat, tokenizer, prompt)
                                                 : chat.render(prompt, /*generation_prompt=*/true).text);
  std::fill_n(example.labels.begin(), std::ranges::mismatch(ids, example.inputs).in1 - ids.begin(), kIgnoredLabel);
}

}  // namespace partita
