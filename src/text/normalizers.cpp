#include "text/normalizers.h"

#include "text/character_map.h"
#include "text/regex.h"
#include "text/unicode.h"

namespace partita {
namespace {

Normalizer precompiled(const Field& stage) {
  return [map = CharacterMap(stage["precompiled_charsmap"])](const Fragment& input) {
    return Fragment{map.apply(input.text), input.starts_input};
  };
}

Normalizer composition(bool compatibility) {
  return [compatibility](const Fragment& input) {
    return Fragment{compose(input.text, compatibility), input.starts_input};
  };
}

Normalizer prepend(const Field& stage) {
  return [prefix = stage["prepend"].text()](Fragment fragment) {
    if (!fragment.text.empty()) fragment.text.insert(0, prefix);
    return fragment;
  };
}

Normalizer replace(const Field& stage) {
  return [pattern = Regex(stage["pattern"]), content = stage["content"].text()](const Fragment& input) {
    Fragment output{"", input.starts_input};
    size_t copied = 0;
    for (const auto [begin, end] : pattern.find_all(input.text)) {
      // The content takes the place of the last character that it replaces.
      if (begin == 0 && end > (content.empty() ? 0 : first_character(input.text).size())) output.starts_input = false;
      output.text.append(input.text, copied, begin - copied).append(content);
      copied = end;
    }
    output.text.append(input.text, copied);
    return output;
  };
}

Normalizer strip(const Field& stage) {
  return [left = stage["strip_left"].flag_or(true), right = stage["strip_right"].flag_or(true)](const Fragment& input) {
    const std::string_view kept = left ? trim_start(input.text) : input.text;
    return input.slice(right ? trim_end(kept) : kept);
  };
}

Normalizer sequence(const std::vector<Field>& stages) {
  std::vector<Normalizer> steps;
  steps.reserve(stages.size());
  for (const Field& stage : stages) steps.push_back(make_normalizer(stage));
  return [steps = std::move(steps)](Fragment fragment) {
    for (const Normalizer& step : steps) fragment = step(std::move(fragment));
    return fragment;
  };
}

}  // namespace

Normalizer make_normalizer(const Field& stage) {
  if (stage.is_null()) return sequence({});
  const std::string type = stage["type"].text();
  if (type == "NFC" || type == "NFKC") return composition(type == "NFKC");
  if (type == "Precompiled") return precompiled(stage);
  if (type == "Prepend") return prepend(stage);
  if (type == "Replace") return replace(stage);
  if (type == "Strip") return strip(stage);
  if (type == "Sequence") return sequence(stage["normalizers"].items());
  stage["type"].refuse_unsupported("NFC, NFKC, Precompiled, Prepend, Replace, Strip, Sequence");
}

}  // namespace partita
