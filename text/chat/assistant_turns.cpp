#include "text/chat/assistant_turns.h"

#include <algorithm>

#include "core/error.h"

namespace partita {
namespace {

// Contents that show where a template puts a turn.
constexpr std::string_view kProbeQuestion = "PROBE_QUESTION";
constexpr std::string_view kProbeAnswer = "PROBE_ANSWER";
constexpr std::string_view kBlank = " \t\r\n";

bool is_blank(std::string_view text) { return text.find_first_not_of(kBlank) == std::string_view::npos; }

Json turn_of(const char* role, std::string_view content) { return {{"role", role}, {"content", content}}; }

Conversation probe_like(const Conversation& conversation) {
  return {Json::array({turn_of("user", "Hello"), turn_of("assistant", kProbeAnswer)}), conversation.tools,
          conversation.variables};
}

// Empty if there is no such part.
std::string text_after(const std::string& text, std::string_view part) {
  const size_t place = text.rfind(part);
  return place == std::string::npos ? "" : text.substr(place + part.size());
}

struct FoundToken {
  int32_t id;
  size_t end;  // in the text
};

// The longest at that place. Some tokenizers add runs of white space, which close no turn.
std::optional<FoundToken> first_added_token(const Tokenizer& tokenizer, std::string_view text) {
  std::optional<FoundToken> found;
  size_t first = std::string_view::npos;
  for (const auto& [token, id] : tokenizer.added_tokens()) {
    const size_t place = text.find(token);
    if (place == std::string_view::npos || place > first || is_blank(token)) continue;
    first = place;  // the map is sorted, so a longer token comes after its beginning
    found = {id, place + token.size()};
  }
  return found;
}

size_t common_prefix(std::string_view one, std::string_view other) {
  return std::ranges::mismatch(one, other).in1 - one.begin();
}

// Finds the turns where the template has no marks. A template may render the last turn unlike the others: gpt-oss
// closes it with another token, Phi-3 adds one, and Qwen3 gives only it a block of reasoning.
class TurnFinder {
 public:
  TurnFinder(const ChatTemplate& chat, const Tokenizer& tokenizer, const Conversation& conversation, std::string whole)
      : chat_(chat), tokenizer_(tokenizer), conversation_(conversation), whole_(std::move(whole)) {}

  ChatTemplate::Rendered find() && {
    std::vector<TextRange> turns;
    for (int64_t message = 0; message < conversation_.size(); ++message) {
      if (conversation_.is_assistants(message)) turns.push_back(add_turn(message));
    }
    return {text_ + whole_.substr(copied_), std::move(turns)};
  }

 private:
  [[noreturn]] static void refuse(int64_t message) {
    throw InputError(
        "the chat template renders turn {} in different ways as the conversation goes on, so assistant_only_loss "
        "cannot "
        "tell where it lies; give chat_template_path a template with {{% generation %}} marks, or turn that off",
        message + 1);
  }

  std::string render_start(int64_t messages, bool generation_prompt) const {
    return chat_.render(conversation_.start(messages), generation_prompt).text;
  }

  // Mixtral's template also ignores the request for a generation prompt, but only because it has none.
  bool ends_every_text_with_prompt(const std::string& prompt, int64_t message) const {
    return prompt == render_start(message, /*generation_prompt=*/false) &&
           !render_until_question(conversation_.start(message + 1))
                .starts_with(render_start(message + 1, /*generation_prompt=*/false));
  }

  // Copies the text through that message, and returns where its turn lies in the copy.
  TextRange add_turn(int64_t message) {
    if (message == 0)
      throw InputError("the first turn is the assistant's, so assistant_only_loss cannot tell where it begins");
    const std::string prompt = render_start(message, /*generation_prompt=*/true);
    if (!always_prompts_) always_prompts_ = ends_every_text_with_prompt(prompt, message);
    const std::string as_last =
        *always_prompts_ ? render_before_a_user(message) : render_start(message + 1, /*generation_prompt=*/false);
    const std::string as_earlier = whole_.starts_with(as_last) ? as_last : render_before_a_user(message);
    if (!whole_.starts_with(as_earlier)) refuse(message);
    // The model writes a turn as the last one. If it then opens with more, that is learned too, as under TRL.
    const std::string& through = has_longer_opening(as_last, as_earlier) ? as_last : as_earlier;
    if (!through.starts_with(prompt) || prompt.size() <= copied_ || through.size() == prompt.size()) refuse(message);
    text_.append(through, copied_);
    copied_ = as_earlier.size();
    const std::string_view turn = without_empty_line(std::string_view(through).substr(prompt.size()), prompt);
    require_closing(turn, message);
    return {text_.size() - turn.size(), text_.size()};
  }

  // A prompt may open a block of reasoning with a line break. If the block is empty, a second follows, and the two are
  // one token, which the model could never write.
  std::string_view without_empty_line(std::string_view turn, std::string_view prompt) const {
    if (!prompt.ends_with('\n') || !turn.starts_with('\n')) return turn;
    const auto closes_block = [rest = turn.substr(1)](const auto& token) {
      return !is_blank(token.first) && rest.starts_with(token.first) && !is_blank(rest.substr(token.first.size()));
    };
    return turn.substr(std::ranges::any_of(tokenizer_.added_tokens(), closes_block) ? 1 : 0);
  }

  void require_closing(std::string_view turn, int64_t message) const {
    turn = turn.substr(0, turn.find_last_not_of(kBlank) + 1);
    if (std::ranges::any_of(tokenizer_.added_tokens(), [&](const auto& token) { return turn.ends_with(token.first); }))
      return;
    throw InputError(
        "the chat template closes turn {} with no special token, so under assistant_only_loss the model would not "
        "learn to "
        "stop; give chat_template_path a template with {{% generation %}} marks, or turn that off",
        message + 1);
  }

  // Whether the first is the second with something put into its last turn, before an ending that they share.
  bool has_longer_opening(std::string_view as_last, std::string_view as_earlier) const {
    const size_t same = common_prefix(as_last, as_earlier);
    std::string_view rest = as_earlier.substr(same);
    rest.remove_prefix(std::min(rest.find_first_not_of(kBlank), rest.size()));
    return same >= copied_ && !rest.empty() && as_last.size() >= same + rest.size() && as_last.ends_with(rest);
  }

  // The text through that message, as it is when a user's turn follows.
  std::string render_before_a_user(int64_t message) {
    if (!user_opening_) user_opening_ = find_user_opening(message);
    std::string text = render_until_question(conversation_.start(message + 1));
    if (!text.ends_with(*user_opening_)) refuse(message);
    text.resize(text.size() - user_opening_->size());
    return text;
  }

  // With a user's turn added, up to where its content begins.
  std::string render_until_question(Conversation conversation) const {
    conversation.messages.push_back(turn_of("user", kProbeQuestion));
    const std::string text = chat_.render(conversation, false).text;
    return text.substr(0, text.rfind(kProbeQuestion));
  }

  // Between an answer and the next question, the answer's turn ends with an added token and any white space after it.
  std::string find_user_opening(int64_t message) const {
    const std::string between = text_after(render_until_question(probe_like(conversation_)), kProbeAnswer);
    const std::optional<FoundToken> closing = first_added_token(tokenizer_, between);
    if (!closing) refuse(message);
    return between.substr(std::min(between.find_first_not_of(kBlank, closing->end), between.size()));
  }

  const ChatTemplate& chat_;
  const Tokenizer& tokenizer_;
  const Conversation& conversation_;
  std::string whole_;
  std::string text_;
  size_t copied_ = 0;  // bytes of the whole that `text_` stands for
  std::optional<std::string> user_opening_;
  std::optional<bool> always_prompts_;
};

struct TokenPlace {
  int64_t index;
  bool is_inside;  // the place is within that token, and not at its start
};

// Where the text's first `bytes` end among its `ids`. They are tokenized alone, which can differ near their end.
TokenPlace locate(const Tokenizer& tokenizer, std::string_view text, const std::vector<int32_t>& ids, size_t bytes) {
  const std::vector<int32_t> start = tokenizer.encode_plain(text.substr(0, bytes));
  auto [own, id] = std::ranges::mismatch(start, ids);
  size_t left = 0;
  for (; own != start.end(); ++own) left += tokenizer.token_bytes(*own).size();
  for (; left > 0 && id != ids.end() && tokenizer.token_bytes(*id).size() <= left; ++id)
    left -= tokenizer.token_bytes(*id).size();
  return {id - ids.begin(), left > 0 && id != ids.end()};
}

}  // namespace

MarkedIds mark_assistant_turns(const ChatTemplate& chat, const Tokenizer& tokenizer, const Conversation& conversation) {
  ChatTemplate::Rendered rendered = chat.render(conversation, /*generation_prompt=*/false);
  if (!rendered.marked) rendered = TurnFinder(chat, tokenizer, conversation, std::move(rendered.text)).find();
  MarkedIds result{tokenizer.encode_plain(rendered.text)};
  result.is_assistants.resize(result.ids.size());
  for (const auto& [first, end] : rendered.marked.value()) {
    if (first == end) continue;
    const TokenPlace last = locate(tokenizer, rendered.text, result.ids, end);
    const int64_t after = last.index + (last.is_inside ? 1 : 0);
    for (int64_t i = locate(tokenizer, rendered.text, result.ids, first).index; i < after; ++i)
      result.is_assistants[i] = true;
  }
  return result;
}

std::string render_prompt_as_marked(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                    const Conversation& conversation) {
  ChatTemplate::Rendered rendered = chat.render(conversation, /*generation_prompt=*/true);
  return rendered.marked ? rendered.text
                         : TurnFinder(chat, tokenizer, conversation, std::move(rendered.text)).find().text;
}

std::optional<int32_t> end_of_turn_token(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  std::string text;
  try {
    text = chat.render(probe_like({}), /*generation_prompt=*/false).text;
  } catch (const InputError&) {
    return std::nullopt;  // it wants something that real rows have, such as a system turn
  }
  const std::optional<FoundToken> closing = first_added_token(tokenizer, text_after(text, kProbeAnswer));
  return closing ? std::optional(closing->id) : std::nullopt;
}

}  // namespace partita
