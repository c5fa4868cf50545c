#include "runtime/job/row_reader.h"

#include <algorithm>

#include "core/error.h"

namespace partita {
namespace {

constexpr int64_t kDefaultSourceLength = 1024;
constexpr int64_t kDefaultTargetLength = 128;
constexpr std::string_view kSpaces = " \t\r\n";

bool cut(TokenIds& ids, std::optional<int64_t> limit) {
  if (!limit || std::ssize(ids) <= *limit) return false;
  ids.resize(*limit);
  ids.shrink_to_fit();
  return true;
}

TokenIds visible(const Settings& row, const char* key, const std::vector<int64_t>& values, const char* mask_key) {
  const auto mask = row.integers(mask_key, 0, 1).value_or(std::vector<int64_t>(values.size(), 1));
  if (mask.size() != values.size()) {
    throw InputError("{}: {} has {} entries, but {} has {}", row.origin(), mask_key, mask.size(), key, values.size());
  }
  TokenIds ids;
  for (size_t i = 0; i < values.size(); ++i) {
    if (mask[i] == 1) ids.push_back(static_cast<int32_t>(values[i]));
  }
  return ids;
}

Columns::Targets targets_for(const RowNeeds& needs) {
  if (!needs.targets) return Columns::Targets::optional;
  return needs.spec.encoder ? Columns::Targets::required : Columns::Targets::all_or_none;
}

}  // namespace

RowReader::RowReader(const LayeredSettings& job, const RowNeeds& needs, RowForm form, bool joined)
    : needs_(needs),
      columns_(job, form, targets_for(needs)),
      joined_(joined),
      prefix_(job["source_prefix"].text().value_or("")),
      source_limit_(job["max_source_length"].integer(1)),
      target_limit_(
          job[!needs.trains && job["val_max_target_length"] ? "val_max_target_length" : "max_target_length"].integer(
              1)) {}

RowReader::Result RowReader::read(const Settings& row) {
  Result result;
  Example& example = result.example;
  const bool holds_ids = row.has("input_ids");
  if (holds_ids) {
    read_ids(row, result);
  } else if (needs_.tokenizer == nullptr) {
    throw InputError(
        "{} has no input_ids, and the model has no tokenizer to read text with; name one with tokenizer_name",
        row.origin());
  } else {
    example.input = columns_.source(row);
    example.references = columns_.targets(row);
  }
  try {
    if (!holds_ids) read_text(prefix_ + *example.input, result);
    if (needs_.last_word && example.last_word_end == 0) throw InputError("last_word needs text that ends in a word");
    if (!needs_.spec.encoder && needs_.generation == nullptr) {
      example.source.clear();
    } else if (example.source.empty()) {
      throw InputError("the source has no tokens");
    }
    if (!joined_) check_lengths(example);
    if (needs_.generation != nullptr) limit_generation(example, *needs_.generation, needs_.spec);
  } catch (const InputError& error) {
    throw InputError("{}: {}", row.origin(), error.what());
  }
  return result;
}

// Ids were prepared by the user, so only a limit that the job states cuts them.
void RowReader::read_ids(const Settings& row, Result& result) const {
  Example& example = result.example;
  const int64_t last_id = needs_.spec.vocabulary - 1;
  const std::vector<int64_t> ids = *row.integers("input_ids", 0, last_id);
  const auto labels = row.integers("labels", kIgnoredLabel, last_id);
  if (labels && std::any_of(labels->begin(), labels->end(), [](int64_t id) { return id < 0 && id != kIgnoredLabel; })) {
    row.refuse("labels", "the only negative label is -100");
  }
  example.source = visible(row, "input_ids", ids, "attention_mask");
  if (needs_.spec.encoder) {
    if (!labels && needs_.targets) throw InputError("{} has input_ids but no labels", row.origin());
    if (labels) example.labels = visible(row, "labels", *labels, "decoder_attention_mask");
  } else if (labels && labels->size() != ids.size()) {
    throw InputError("{}: labels has {} entries, but a decoder-only model needs one for each of the {} input_ids",
                     row.origin(), labels->size(), ids.size());
  } else if (labels || needs_.targets) {
    example.labels = visible(row, "labels", labels.value_or(ids), "attention_mask");
  }
  result.has_target = labels || needs_.targets;
  if (needs_.tokenizer != nullptr) {
    example.input = needs_.tokenizer->decode(example.source);
    if (labels) example.references = {needs_.tokenizer->decode(example.labels)};
  }

  result.source_is_cut = cut(example.source, source_limit_);
  if (needs_.spec.encoder) {
    while (!example.labels.empty() && example.labels.back() == kIgnoredLabel) example.labels.pop_back();
    result.target_is_cut = cut(example.labels, target_limit_);
  } else if (result.has_target) {
    example.inputs = example.source;
    example.labels.resize(example.inputs.size());
  }
}

void RowReader::read_text(const std::string& source, Result& result) const {
  Example& example = result.example;
  const Tokenizer& tokenizer = *needs_.tokenizer;
  const int64_t most = most_positions(needs_.spec);
  const bool has_encoder = needs_.spec.encoder.has_value();
  Tokenizer::Encoding encoding = tokenizer.encode(
      source, has_encoder ? source_limit_.value_or(std::min(kDefaultSourceLength, most)) : source_limit_);
  example.source = std::move(encoding.ids);
  result.source_is_cut = encoding.truncated;
  result.has_target = needs_.targets || !example.references.empty();
  if (!result.has_target) return;

  if (example.references.empty()) {
    example.inputs = example.labels = example.source;
    if (!result.source_is_cut) mark_last_word(source, tokenizer.leading_specials(), example);
    return;
  }
  const std::string& target = example.references.front();
  const int64_t target_limit = target_limit_.value_or(std::min(kDefaultTargetLength, most));
  if (has_encoder) {
    encoding = tokenizer.encode(target, target_limit);
    example.labels = std::move(encoding.ids);
    result.target_is_cut = encoding.truncated;
  } else {
    result.has_completion = true;
    TokenIds completion = tokenizer.encode_plain(target);
    result.target_is_cut = cut(completion, target_limit - (needs_.end_token ? 1 : 0));
    if (needs_.end_token) completion.push_back(*needs_.end_token);
    example.inputs = example.source;
    example.labels.assign(example.source.size(), kIgnoredLabel);
    for (TokenIds* ids : {&example.inputs, &example.labels})
      ids->insert(ids->end(), completion.begin(), completion.end());
  }
  if (!result.target_is_cut) {
    mark_last_word(target, has_encoder ? tokenizer.leading_specials() : std::ssize(example.source), example);
  }
}

// `text` starts at label `offset`. The word takes in the space before it, as its first token does.
void RowReader::mark_last_word(const std::string& text, int64_t offset, Example& example) const {
  if (!needs_.last_word) return;
  const std::string_view whole = std::string_view(text).substr(0, text.find_last_not_of(kSpaces) + 1);
  const size_t space = whole.find_last_of(kSpaces);
  const std::string_view context = whole.substr(0, space == std::string_view::npos ? 0 : space);
  example.last_word_start = offset + std::ssize(needs_.tokenizer->encode_plain(context));
  example.last_word_end = whole.empty() ? 0 : offset + std::ssize(needs_.tokenizer->encode_plain(whole));
  if (!needs_.spec.encoder && example.last_word_start == 0) throw InputError("last_word needs more than one word");
}

void RowReader::check_lengths(const Example& example) const {
  const int64_t most = most_positions(needs_.spec);
  const auto check = [&](const TokenIds& ids, std::string_view what, std::string_view remedy) {
    if (std::ssize(ids) > most)
      throw InputError("{} has {} tokens, and the limit is {}; set {}", what, ids.size(), most, remedy);
  };
  check(example.source, "the source", "max_source_length");
  check(example.inputs, "the row",
        example.references.empty() ? "max_source_length or block_size" : "max_source_length");
  check(example.labels, "the target", "max_target_length");
}

int64_t most_positions(const ModelSpec& spec) {
  return std::min(kLongestRow, spec.position_limit.value_or(kLongestRow));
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
  if (example.labels.empty()) return;
  if (spec.encoder) {
    example.inputs = example.labels;
    example.inputs.insert(example.inputs.begin(), spec.decoder_start_token);
    std::replace(example.inputs.begin(), example.inputs.end(), kIgnoredLabel, spec.pad_token);
  } else {
    example.first_label = example.labels.front();
    example.labels.erase(example.labels.begin());
    --example.last_word_start;
    --example.last_word_end;
  }
  // No earlier position sees what comes after the last label.
  while (!example.labels.empty() && example.labels.back() == kIgnoredLabel) example.labels.pop_back();
  example.inputs.resize(example.labels.size());
}

}  // namespace partita
