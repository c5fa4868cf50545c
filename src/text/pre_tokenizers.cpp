#include "text/pre_tokenizers.h"

#include "text/metaspace.h"
#include "text/unicode.h"

namespace partita {
namespace {

void split_at_whitespace(const Fragment& input, std::vector<Fragment>& words) {
  for (std::string_view rest = trim_start(input.text); !rest.empty();) {
    size_t size = 0;
    while (size < rest.size()) {
      const std::string_view character = first_character(rest.substr(size));
      if (is_space(character)) break;
      size += character.size();
    }
    words.push_back(input.slice(rest.substr(0, size)));
    rest = trim_start(rest.substr(size));
  }
}

PreTokenizer metaspace(const Field& stage) {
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

PreTokenizer sequence(const std::vector<Field>& stages) {
  std::vector<PreTokenizer> steps;
  steps.reserve(stages.size());
  for (const Field& stage : stages) steps.push_back(make_pre_tokenizer(stage));
  return [steps = std::move(steps)](const Fragment& input, std::vector<Fragment>& words) {
    std::vector<Fragment> parts = {input};
    for (const PreTokenizer& step : steps) {
      std::vector<Fragment> finer;
      for (const Fragment& part : parts) step(part, finer);
      parts = std::move(finer);
    }
    std::move(parts.begin(), parts.end(), std::back_inserter(words));
  };
}

}  // namespace

PreTokenizer make_pre_tokenizer(const Field& stage) {
  if (stage.is_null()) return sequence({});
  const std::string type = stage["type"].text();
  if (type == "Metaspace") return metaspace(stage);
  if (type == "WhitespaceSplit") return split_at_whitespace;
  if (type == "Sequence") return sequence(stage["pretokenizers"].items());
  stage["type"].refuse_unsupported("Metaspace, WhitespaceSplit, Sequence");
}

}  // namespace partita
