#include "text/tokenizer/decoders.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "text/replace_all.h"
#include "text/tokenizer/byte_symbols.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/unicode.h"

namespace partita {
namespace {

using Tokens = Decoder::Tokens;

void join_with_spaces(Tokens& tokens) { tokens = {fmt::to_string(fmt::join(tokens, " "))}; }

void fuse(Tokens& tokens) { tokens = {fmt::to_string(fmt::join(tokens, ""))}; }

void byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += from_byte_symbols(token);
  tokens = {repair_utf8(bytes)};
}

// A run of byte pieces is kept or lost as a whole: if it is not UTF-8, each byte becomes U+FFFD.
void byte_fallback(Tokens& tokens) {
  Tokens result;
  std::string run;
  const auto end_run = [&] {
    if (find_invalid_utf8(run) != std::string::npos) {
      result.insert(result.end(), run.size(), std::string(kReplacementCharacter));
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = byte_of_piece(token)) {
      run += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(result);
}

auto metaspace(const Settings& stage) {
  return [options = Metaspace(stage)](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const bool was_prepended = i == 0 && options.prepend != Metaspace::Prepend::kNever;
      tokens[i] = replace_all(tokens[i], options.marker, was_prepended ? "" : " ");
    }
  };
}

// The stage has the form and the effect of the normalizer of that name.
auto replace(const Settings& stage) {
  return [rewrite = make_normalizer(stage)](Tokens& tokens) {
    for (std::string& token : tokens) token = rewrite({std::move(token)}).text;
  };
}

auto strip(const Settings& stage) {
  return [content = read_character(stage["content"]), start = read_index(stage["start"]),
          stop = read_index(stage["stop"])](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view kept = token;
      for (int32_t i = 0; i < start && kept.starts_with(content); ++i) kept.remove_prefix(content.size());
      for (int32_t i = 0; i < stop && kept.ends_with(content); ++i) kept.remove_suffix(content.size());
      token = std::string(kept);
    }
  };
}

}  // namespace

Decoder::Decoder(const Settings& stage) {
  if (stage.is_null()) steps_.emplace_back(join_with_spaces);
  for (const Settings& inner : flatten_stages(stage, "decoders")) add_stage(inner);
  steps_.emplace_back(fuse);
}

void Decoder::add_stage(const Settings& stage) {
  const std::string type = stage["type"].text();
  if (type == "ByteFallback") {
    steps_.emplace_back(byte_fallback);
    has_byte_pieces_ = true;
  } else if (type == "ByteLevel") {
    steps_.emplace_back(byte_level);
    has_byte_symbols_ = true;
  } else if (type == "Fuse") {
    steps_.emplace_back(fuse);
  } else if (type == "Metaspace") {
    steps_.emplace_back(metaspace(stage));
  } else if (type == "Replace") {
    steps_.emplace_back(replace(stage));
  } else if (type == "Strip") {
    steps_.emplace_back(strip(stage));
  } else {
    stage["type"].refuse_unsupported("ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, Sequence");
  }
}

std::string Decoder::join(Tokens tokens) const {
  const auto count_bytes = [&tokens] {
    size_t bytes = tokens.size();  // spaces may join them
    for (const std::string& token : tokens) bytes += token.size();
    return bytes;
  };
  const size_t before = count_bytes();
  for (const auto& step : steps_) {
    step(tokens);
    require_bounded_growth(before, count_bytes());
  }
  return std::move(tokens.front());
}

std::string Decoder::bytes_of(const std::string& token) const {
  if (const std::optional<char> byte = byte_of_piece(token); byte && has_byte_pieces_) return {*byte};
  if (has_byte_symbols_) return from_byte_symbols(token);
  // Another token goes first, to take what the stages do to the start of a text.
  const std::string lead = "a";
  const std::string text = join({lead, token});
  return text.starts_with(lead) ? text.substr(lead.size()) : text;
}

std::string clean_up_spaces(std::string text) {
  // Each pass sees the result of the one before, so the order matters.
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = replace_all(text, spaced, replace_all(spaced, " ", ""));
  }
  return text;
}

}  // namespace partita
