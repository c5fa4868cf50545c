#include "text/tokenizer/pre_tokenizers.h"

#include "text/tokenizer/byte_symbols.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/splitting.h"
#include "text/tokenizer/stages.h"
#include "text/unicode.h"

namespace partita {
namespace {

PreTokenizer split_at_characters(bool (*test)(std::string_view), SplitBehavior behavior) {
  return [test, behavior](const Fragment& input, std::vector<Fragment>& words) {
    for (const std::string_view word : split(input.text, find_characters(input.text, test), behavior)) {
      words.push_back(input.slice(word));
    }
  };
}

PreTokenizer digits(const Settings& stage) {
  const bool individual = stage["individual_digits"].flag_or(false);
  return split_at_characters(is_number, individual ? SplitBehavior::kIsolated : SplitBehavior::kContiguous);
}

PreTokenizer split_at_pattern(const Settings& stage) {
  return [pattern = Regex(stage["pattern"]), behavior = read_split_behavior(stage["behavior"]),
          invert = stage["invert"].flag_or(false)](const Fragment& input, std::vector<Fragment>& words) {
    for (const std::string_view word : split(input.text, pattern.find_all(input.text), behavior, invert)) {
      words.push_back(input.slice(word));
    }
  };
}

PreTokenizer byte_level(const Settings& stage) {
  const Json gpt2_words = {{"Regex", R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"}};
  return [pattern = Regex(Settings::strict_view(gpt2_words, "ByteLevel")), splits = stage["use_regex"].flag_or(true),
          wants_space = stage["add_prefix_space"].flag_or(true)](const Fragment& input, std::vector<Fragment>& words) {
    const std::string text = wants_space && !input.text.starts_with(' ') ? ' ' + input.text : input.text;
    const auto matches = splits ? pattern.find_all(text) : std::vector<Regex::Match>();
    for (const std::string_view word : split(text, matches, SplitBehavior::kIsolated)) {
      words.push_back({to_byte_symbols(word), input.starts_input && word.data() == text.data()});
    }
  };
}

PreTokenizer metaspace(const Settings& stage) {
  return [options = Metaspace(stage)](const Fragment& input, std::vector<Fragment>& words) {
    const bool wants_marker = options.prepend == Metaspace::Prepend::kAlways ||
                              (options.prepend == Metaspace::Prepend::kFirst && input.starts_input);
    const bool has_marker = input.text.starts_with(' ') || input.text.starts_with(options.marker);
    Fragment marked{wants_marker && !has_marker ? options.marker : "", input.starts_input};
    for (const char& byte : input.text) marked.text += byte == ' ' ? options.marker : std::string_view(&byte, 1);
    for (std::string_view rest = marked.text; !rest.empty();) {
      const std::string_view word = options.split ? rest.substr(0, rest.find(options.marker, 1)) : rest;
      words.push_back(marked.slice(word));
      rest.remove_prefix(word.size());
    }
  };
}

PreTokenizer make_step(const Settings& stage) {
  const std::string type = stage["type"].text();
  if (type == "ByteLevel") return byte_level(stage);
  if (type == "Digits") return digits(stage);
  if (type == "Metaspace") return metaspace(stage);
  if (type == "Punctuation") return split_at_characters(is_punctuation, read_split_behavior(stage["behavior"]));
  if (type == "Split") return split_at_pattern(stage);
  if (type == "WhitespaceSplit") return split_at_characters(is_space, SplitBehavior::kRemoved);
  stage["type"].refuse_unsupported("ByteLevel, Digits, Metaspace, Punctuation, Split, WhitespaceSplit, Sequence");
}

}  // namespace

PreTokenizer make_pre_tokenizer(const Settings& stage) {
  std::vector<PreTokenizer> steps;
  for (const Settings& inner : flatten_stages(stage, "pretokenizers")) steps.push_back(make_step(inner));
  if (steps.size() == 1) return steps.front();
  return [steps = std::move(steps)](const Fragment& input, std::vector<Fragment>& words) {
    std::vector<Fragment> parts = {input};
    for (const PreTokenizer& step : steps) {
      std::vector<Fragment> finer;
      for (const Fragment& part : parts) step(part, finer);
      parts = std::move(finer);
      size_t bytes = 0;
      for (const Fragment& part : parts) bytes += part.text.size();
      require_bounded_growth(input.text.size(), bytes);
    }
    std::move(parts.begin(), parts.end(), std::back_inserter(words));
  };
}

}  // namespace partita
