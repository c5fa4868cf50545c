#include "text/tokenizer/normalizers.h"

#include <fmt/format.h>

#include "text/regex.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/stages.h"
#include "text/unicode.h"

namespace partita {
namespace {

std::string replacement_in(const Settings& field) {
  std::string text = field.text();
  if (text.size() > kLongestReplacement)
    field.refuse(fmt::format("it is past the limit of {} bytes", kLongestReplacement));
  return text;
}

Normalizer precompiled(const Settings& stage) {
  return [map = CharacterMap(stage["precompiled_charsmap"])](const Fragment& input) {
    return Fragment{map.apply(input.text), input.starts_input};
  };
}

Normalizer composition(bool compatibility) {
  return [compatibility](const Fragment& input) {
    return Fragment{compose(input.text, compatibility), input.starts_input};
  };
}

Normalizer prepend(const Settings& stage) {
  return [prefix = replacement_in(stage["prepend"])](Fragment fragment) {
    if (!fragment.text.empty()) fragment.text.insert(0, prefix);
    return fragment;
  };
}

Normalizer replace(const Settings& stage) {
  return [pattern = Regex(stage["pattern"]), content = replacement_in(stage["content"])](const Fragment& input) {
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

Normalizer strip(const Settings& stage) {
  return [left = stage["strip_left"].flag_or(true), right = stage["strip_right"].flag_or(true)](const Fragment& input) {
    const std::string_view kept = left ? trim_start(input.text) : input.text;
    return input.slice(right ? trim_end(kept) : kept);
  };
}

Normalizer make_step(const Settings& stage) {
  const std::string type = stage["type"].text();
  if (type == "NFC" || type == "NFKC") return composition(type == "NFKC");
  if (type == "Precompiled") return precompiled(stage);
  if (type == "Prepend") return prepend(stage);
  if (type == "Replace") return replace(stage);
  if (type == "Strip") return strip(stage);
  stage["type"].refuse_unsupported("NFC, NFKC, Precompiled, Prepend, Replace, Strip, Sequence");
}

}  // namespace

Normalizer make_normalizer(const Settings& stage) {
  std::vector<Normalizer> steps;
  for (const Settings& inner : flatten_stages(stage, "normalizers")) steps.push_back(make_step(inner));
  return [steps = std::move(steps)](Fragment fragment) {
    const size_t before = fragment.text.size();
    for (const Normalizer& step : steps) {
      fragment = step(std::move(fragment));
      require_bounded_growth(before, fragment.text.size());
    }
    return fragment;
  };
}

}  // namespace partita
