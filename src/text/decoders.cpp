#include "text/decoders.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "text/metaspace.h"

namespace partita {
namespace {

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string join_with_spaces(std::span<const std::string_view> tokens) {
  return fmt::to_string(fmt::join(tokens, " "));
}

Decoder metaspace(const Field& stage) {
  return [options = Metaspace(stage)](std::span<const std::string_view> tokens) {
    std::string text;
    for (size_t i = 0; i < tokens.size(); ++i) {
      const bool was_prepended = i == 0 && options.prepend != Metaspace::Prepend::kNever;
      text += replace_all(tokens[i], options.marker, was_prepended ? "" : " ");
    }
    return text;
  };
}

}  // namespace

Decoder make_decoder(const Field& stage) {
  if (stage.is_null()) return join_with_spaces;
  if (stage["type"].text() == "Metaspace") return metaspace(stage);
  stage["type"].refuse_unsupported("Metaspace");
}

std::string clean_up_spaces(std::string text) {
  // Each pass sees the result of the one before, so the order matters.
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = replace_all(text, spaced, replace_all(spaced, " ", ""));
  }
  return text;
}

}  // namespace partita
