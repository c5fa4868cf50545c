#include "runtime/data/row_reader.h"

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"
#include "core/random.h"
#include "runtime/data/decoder_inputs.h"
#include "runtime/data/id_rows.h"

namespace partita {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";

bool cut(TokenIds& ids, std::optional<int64_t> limit) {
  if (!limit || std::ssize(ids) <= *limit) return false;
  ids.resize(*limit);
  ids.shrink_to_fit();
  return true;
}

bool closes_texts(const RowNeeds& needs) {
  if (needs.tokenizer == nullptr) return false;
  const TokenIds frame = needs.tokenizer->encode("").ids;
  return std::ssize(frame) > needs.tokenizer->leading_specials() && frame.back() == needs.end_token;
}

TargetRule targets_for(const RowNeeds& needs) {
  if (!needs.targets) return TargetRule::optional;
  return needs.spec.encoder ? TargetRule::required : TargetRule::all_or_none;
}

}  // namespace

RowNeeds needs_of(const ModelFolder& folder) {
  Checksum sum = folder.tokenizer_files;
  sum.add(Json::to_cbor(folder.config.values()));
  sum.add(folder.replacements.chat_template.value_or(""));
  sum.add(folder.replacements.end_token.value_or(""));
  if (folder.chat_template && folder.chat_template->reads_clock()) {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    sum.add(fmt::format("{:%F}", *localtime_r(&now, &local)));
  }
  return {.spec = folder.spec,
          .tokenizer = folder.tokenizer.get(),
          .chat_template = folder.chat_template.get(),
          .end_token = folder.end_token(),
          .model_checksum = sum.text()};
}

RowReader::RowReader(const DataKeys& keys, const RowNeeds& needs, RowForm form, bool joined)
    : needs_(needs),
      languages_(keys, needs.tokenizer),
      columns_(keys, languages_, form, targets_for(needs), needs.trains && needs.kind != DataKind::prompts),
      chat_rows_(keys, form),
      loss_{keys.assistant_only_loss.value(), keys.completion_only_loss.value()},
      applies_chat_template_(keys.apply_chat_template.value()),
      states_completion_only_(keys.completion_only_loss),
      joined_(joined),
      tokenizer_closes_(closes_texts(needs)),
      prefix_(keys.source_prefix.value()),
      source_limit_(keys.max_source_length.stated()),
      target_limit_(keys.target_length(needs.trains).stated()),
      row_limit_(needs.sft && !joined ? needs.sft->max_length : std::nullopt),
      default_source_limit_(std::min(keys.max_source_length.by_default(), most_positions(needs.spec))),
      default_target_limit_(std::min(keys.max_target_length.by_default(), most_positions(needs.spec))) {}

RowReader::Begun RowReader::begin(const Settings& row) {
  Result result;
  std::optional<ChatRow> chat = chat_rows_.read(row, needs_.targets);
  const bool holds_ids = !chat && row.has("input_ids");
  if (holds_ids) {
    read_ids(row, result);
  } else if (needs_.tokenizer == nullptr) {
    throw InputError(
        "{} has no input_ids, and the model has no tokenizer to read text with; name one with tokenizer_name",
        row.origin());
  } else if (!chat) {
    read_texts(row, chat, result);
  }
  return {std::move(result), std::move(chat), holds_ids, row.origin()};
}

RowReader::Result RowReader::finish(Begun&& row) const {
  auto& [result, chat, holds_ids, origin] = row;
  Example& example = result.example;
  try {
    if (chat) {
      read_conversation(*chat, result);
    } else if (!holds_ids) {
      if (loss_.assistant_only && needs_.targets)
        throw InputError("assistant_only_loss needs a conversation, and this row is plain text");
      const std::string source = prefix_ + example.input.value();
      needs_.spec.encoder ? read_pair(source, result) : read_prompt(source, result);
    }
    result.row_is_cut = cut_row(example, row_limit_);
    if (needs_.last_word && example.last_word_end == 0) throw InputError("last_word needs text that ends in a word");
    if (!needs_.spec.encoder && needs_.generation == nullptr) {
      example.source.clear();
    } else if (example.source.empty()) {
      throw InputError("the source has no tokens");
    }
    if (!joined_) check_lengths(example);
    if (needs_.generation != nullptr) limit_generation(example, *needs_.generation, needs_.spec);
  } catch (const InputError& error) {
    throw InputError("{}: {}", origin, error.what());
  }
  return std::move(result);
}

// Sets `chat` if the job takes texts for turns.
void RowReader::read_texts(const Settings& row, std::optional<ChatRow>& chat, Result& result) {
  auto [source, targets] = columns_.read(row);
  if (applies_chat_template_) chat = chat_rows_.from_texts(row, prefix_ + source, targets);
  result.has_target = needs_.targets || !targets.empty();
  result.example.input = std::move(source);
  result.example.references = std::move(targets);
}

// As for ids, only a limit that the job states cuts it. A cut prompt would lose the opening of the assistant's turn.
void RowReader::read_conversation(const ChatRow& row, Result& result) const {
  if (needs_.spec.encoder)
    throw InputError("a conversation needs a decoder-only model; give this one a source and a target");
  if (needs_.chat_template == nullptr)
    throw InputError("a conversation needs a chat template, and the model has none; name one with chat_template_path");
  Example& example = result.example;
  const Conversation& whole = row.conversation;
  const bool is_answered = row.prompt_turns ? whole.size() > row.prompt_turns : whole.is_assistants(whole.size() - 1);
  if (needs_.targets && row.prompt_turns && !is_answered)
    throw InputError("the prompt has no answer; name its column with target_column");
  result.is_conversation = true;
  result.has_target = needs_.targets || is_answered;
  if (needs_.generation != nullptr) {
    result.prompt_turns = set_chat_prompt(*needs_.chat_template, *needs_.tokenizer, row, example);
    if (source_limit_ && std::ssize(example.source) > *source_limit_) {
      throw InputError(
          "the prompt has {} tokens, and a conversation's cannot be cut; raise max_source_length, or remove turns",
          example.source.size());
    }
  }
  if (!result.has_target) return;
  set_chat_labels(*needs_.chat_template, *needs_.tokenizer, row, loss_, example);
  result.source_is_cut = cut(example.inputs, source_limit_);
  cut(example.labels, source_limit_);
}

// Ids were prepared by the user, so only a limit that the job states cuts them.
void RowReader::read_ids(const Settings& row, Result& result) {
  Example& example = result.example;
  // Unless the job says, TRL heeds a completion_mask only beside the texts that it was made from.
  const bool heeds_mask =
      needs_.sft && !states_completion_only_ ? row.has("prompt") && row.has("completion") : loss_.completion_only;
  auto [ids, labels, columns, weights] =
      read_id_row(row, {needs_.spec, needs_.targets, heeds_mask, needs_.takes_weights});
  example.token_weights = std::move(weights);
  if (loss_.assistant_only && needs_.targets && !labels)
    throw InputError("{}: assistant_only_loss needs a conversation, or assistant_masks beside the ids", row.origin());
  const auto is_unusual = [](const auto& item) {
    return item.key() != "input_ids" && item.key() != "labels" && item.key() != "token_weights" &&
           !item.key().ends_with("attention_mask");
  };
  const auto items = row.values().items();
  if (id_keys_.empty() && std::any_of(items.begin(), items.end(), is_unusual)) {
    id_keys_ = fmt::format("{}", fmt::join(columns, " and "));
  }

  result.has_target = labels || needs_.targets;
  example.source = ids;
  if (labels && !needs_.spec.encoder && needs_.generation != nullptr) {
    // Labels that begin with ignored ones mark the rest as the answer.
    const auto answer = std::ranges::find_if(*labels, [](int32_t label) { return label != kIgnoredLabel; });
    if (answer != labels->begin()) example.source.resize(answer - labels->begin());
  }
  if (needs_.tokenizer != nullptr && (!needs_.trains || needs_.kind == DataKind::prompts)) {
    example.input = needs_.tokenizer->decode(example.source, {.is_target = false});
    if (labels) example.references = {needs_.tokenizer->decode(*labels)};
  }

  result.source_is_cut = cut(ids, source_limit_);
  cut(example.source, source_limit_);
  if (needs_.spec.encoder) {
    example.labels = std::move(labels).value_or(TokenIds());
    while (!example.labels.empty() && example.labels.back() == kIgnoredLabel) example.labels.pop_back();
    result.target_is_cut = cut(example.labels, target_limit_);
  } else if (result.has_target) {
    example.labels = std::move(labels).value_or(ids);
    example.labels.resize(ids.size());
    if (!example.token_weights.empty()) example.token_weights.resize(ids.size());
    example.inputs = std::move(ids);
  }
}

// As in transformers' summarization example, a cut keeps the special tokens.
void RowReader::read_pair(const std::string& source, Result& result) const {
  Example& example = result.example;
  const Tokenizer& tokenizer = *needs_.tokenizer;
  Tokenizer::Encoding encoding = tokenizer.encode(
      languages_.source_text(source), source_limit_.value_or(default_source_limit_), languages_.source_role());
  example.source = std::move(encoding.ids);
  result.source_is_cut = encoding.truncated;
  if (example.references.empty()) return;

  const std::string& target = example.references.front();
  const TextRole role = languages_.target_role();
  encoding = tokenizer.encode(target, target_limit_.value_or(default_target_limit_), role);
  example.labels = std::move(encoding.ids);
  result.target_is_cut = encoding.truncated;
  if (!result.target_is_cut) mark_last_word(target, tokenizer.leading_specials(role), example);
}

void RowReader::read_prompt(const std::string& prompt, Result& result) const {
  Example& example = result.example;
  Tokenizer::Encoding encoding = encode_open(prompt, source_limit_);
  example.source = std::move(encoding.ids);
  result.source_is_cut = encoding.truncated;
  if (!example.references.empty()) return add_completion(prompt, example.references.front(), result);
  if (!result.has_target) return;

  example.inputs = needs_.sft ? encode_closed(prompt) : example.source;
  if (tokenizer_closes_ && !needs_.sft) example.inputs.push_back(needs_.end_token.value());
  result.source_is_cut |= cut(example.inputs, source_limit_);
  example.labels = example.inputs;
  if (!result.source_is_cut) mark_last_word(prompt, needs_.tokenizer->leading_specials(), example);
}

// As in TRL, the two are tokenized as one text, and labels begin where its ids part from those of the prompt alone.
void RowReader::add_completion(const std::string& prompt, const std::string& completion, Result& result) const {
  Example& example = result.example;
  const TokenIds whole = encode_closed(prompt + completion);
  const auto start = std::ranges::mismatch(whole, result.source_is_cut ? encode_open(prompt).ids : example.source).in1;
  example.inputs.assign(whole.begin(), start);
  if (source_limit_ && std::ssize(example.inputs) > *source_limit_) example.inputs = example.source;
  const int64_t prompt_length = std::ssize(example.inputs);

  // A cut takes the end token with it, since the model must not learn to stop there.
  TokenIds answer(start, whole.end());
  result.has_completion = true;
  result.target_is_cut = cut(answer, target_limit_);
  const bool is_cut_later = joined_ || (row_limit_ && *row_limit_ <= most_positions(needs_.spec));
  if (const int64_t room = most_positions(needs_.spec) - prompt_length; room > 0 && !is_cut_later) {
    result.reaches_position_limit = cut(answer, room);
    result.target_is_cut |= result.reaches_position_limit;
  }
  example.labels = loss_.completion_only ? TokenIds(prompt_length, kIgnoredLabel) : example.inputs;
  for (TokenIds* ids : {&example.inputs, &example.labels}) ids->insert(ids->end(), answer.begin(), answer.end());

  if (result.target_is_cut || completion.find_first_not_of(kSpaces) == std::string::npos) return;
  const int64_t cut_from_prompt = start - whole.begin() - prompt_length;
  mark_last_word(prompt + completion, needs_.tokenizer->leading_specials() - cut_from_prompt, example, prompt_length);
}

// Without the end token that some tokenizers add, since the text goes on.
Tokenizer::Encoding RowReader::encode_open(const std::string& text, std::optional<int64_t> limit) const {
  if (!tokenizer_closes_) return needs_.tokenizer->encode(text, limit);
  Tokenizer::Encoding encoding =
      needs_.tokenizer->encode(text, limit ? std::optional(std::min(*limit, Settings::kLargest - 1) + 1) : limit);
  encoding.ids.pop_back();
  return encoding;
}

// With one end token. TRL appends its text, which may take in the spaces before it.
TokenIds RowReader::encode_closed(const std::string& text) const {
  if (!needs_.end_token) return encode_open(text).ids;
  const int32_t end = *needs_.end_token;
  const std::string end_text = needs_.tokenizer->token_bytes(end);
  TokenIds ids = encode_open(text.ends_with(end_text) ? text : text + end_text).ids;
  if (!ids.empty() && ids.back() == end) return ids;
  // Some tokenizers know that text only after a space.
  ids = encode_open(text).ids;
  ids.push_back(end);
  return ids;
}

// `text` starts at label `offset`, and the word no earlier than label `first`. It takes in the space before it, as its
// first token does.
void RowReader::mark_last_word(const std::string& text, int64_t offset, Example& example, int64_t first) const {
  if (!needs_.last_word) return;
  const std::string_view whole = std::string_view(text).substr(0, text.find_last_not_of(kSpaces) + 1);
  const size_t space = whole.find_last_of(kSpaces);
  const std::string_view context = whole.substr(0, space == std::string_view::npos ? 0 : space);
  example.last_word_start =
      std::max(first, offset + std::ssize(needs_.tokenizer->encode_plain(context, {.is_target = true})));
  example.last_word_end =
      whole.empty() ? 0 : offset + std::ssize(needs_.tokenizer->encode_plain(whole, {.is_target = true}));
  if (!needs_.spec.encoder && example.last_word_start == 0) throw InputError("last_word needs more than one word");
}

bool RowReader::cut_row(Example& example, std::optional<int64_t> max_length) const {
  const int64_t limit = max_length.value_or(Settings::kLargest);
  if (std::ssize(example.inputs) <= limit) return false;
  for (TokenIds* ids : {&example.inputs, &example.labels}) {
    if (needs_.sft.value().keeps_end) ids->erase(ids->begin(), ids->end() - limit);
    cut(*ids, limit);
  }
  if (std::vector<float>& weights = example.token_weights; needs_.sft.value().keeps_end && !weights.empty())
    weights.erase(weights.begin(), weights.end() - limit);
  example.last_word_end = 0;
  return true;
}

void RowReader::check_lengths(const Example& example) const {
  const int64_t most = most_positions(needs_.spec);
  const int64_t unread = needs_.scores_choices && !needs_.spec.encoder ? 1 : 0;
  const auto check = [&](const TokenIds& ids, std::string_view what, std::string_view remedy) {
    if (std::ssize(ids) > most + unread)
      throw InputError("{} has {} tokens, and the limit is {}; set {}", what, ids.size(), most, remedy);
  };
  check(example.source, "the source", "max_source_length");
  check(example.inputs, "the row",
        needs_.sft                   ? "max_length"
        : example.references.empty() ? "max_source_length or block_size"
                                     : "max_source_length");
  check(example.labels, "the target", "max_target_length");
}

void limit_generation(Example& example, const GenerationSettings& settings, const ModelSpec& spec) {
  const Length& length = settings.max_length;
  const int64_t prompt = spec.encoder ? 1 : std::ssize(example.source);
  example.min_new_tokens = std::max<int64_t>(settings.min_length.new_tokens(prompt), 0);
  example.max_new_tokens = length.new_tokens(prompt);
  if (example.max_new_tokens < 1) {
    throw InputError("the prompt has {} tokens, but {} is {} and counts them; raise it, or set max_new_tokens", prompt,
                     length.key, length.tokens);
  }
  if (!spec.position_limit) return;
  const int64_t room = *spec.position_limit - (prompt - 1) - settings.steps_for(0);
  if (example.max_new_tokens > room && (length.is_stated || room < 1)) {
    throw InputError("{} is {}, but after a prompt of {} tokens the model's {} positions leave room for {} new ones",
                     length.key, length.tokens, prompt, *spec.position_limit, room);
  }
  example.max_new_tokens = std::min(example.max_new_tokens, room);
}

void align_labels(Example& example, const ModelSpec& spec) {
  example.length = std::ssize(example.source) + std::ssize(example.labels);
  if (example.labels.empty()) return;
  if (spec.encoder) {
    example.inputs = decoder_inputs(example.labels, spec);
  } else {
    example.first_label = example.labels.front();
    example.labels.erase(example.labels.begin());
    if (!example.token_weights.empty()) example.token_weights.erase(example.token_weights.begin());
    --example.last_word_start;
    --example.last_word_end;
  }
  // No earlier position sees what comes after the last label.
  while (!example.labels.empty() && example.labels.back() == kIgnoredLabel) example.labels.pop_back();
  example.inputs.resize(example.labels.size());
}

Example random_example(const ModelSpec& spec, uint64_t stream, int64_t source_tokens, int64_t target_tokens) {
  uint64_t drawn = 0;
  const auto tokens = [&](int64_t count) {
    TokenIds ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(random_bits(stream, drawn++) % spec.vocabulary);
    return ids;
  };
  Example example{.source = tokens(source_tokens), .labels = tokens(target_tokens)};
  example.inputs = example.labels;
  align_labels(example, spec);
  return example;
}

}  // namespace partita
