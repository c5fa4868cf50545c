#include "text/tokenizer/sentencepiece_rules.h"

#include <algorithm>
#include <queue>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "text/replace_all.h"
#include "text/tokenizer/byte_symbols.h"
#include "text/unicode.h"

namespace partita {
namespace {

using PieceKind = SentencePieceModel::Kind;

// The others stand for no text of their own.
bool is_spelled_out(const SentencePieceModel::Piece& piece) {
  return piece.kind == PieceKind::kNormal || piece.kind == PieceKind::kUserDefined;
}

}  // namespace

SentencePieceRules::SentencePieceRules(SentencePieceModel model, const std::string& file) : model_(std::move(model)) {
  if (!model_.marks_word_starts) {
    throw InputError("{} does not mark each space at the start of the next piece, which is not supported", file);
  }
  if (!model_.charsmap.empty()) {
    const Json bytes = Json::binary({model_.charsmap.begin(), model_.charsmap.end()});
    character_map_.emplace(Settings::strict_view(bytes, file + ": precompiled_charsmap"));
  }
  std::vector<Trie::Entry> pieces, symbols;
  for (const Piece& piece : model_.pieces) {
    pieces.emplace_back(piece.text, pieces.size());
    if (piece.kind == PieceKind::kUserDefined) symbols.push_back(pieces.back());
    if (piece.kind == PieceKind::kNormal) unknown_score_ = std::min(unknown_score_, piece.score);
  }
  constexpr float kUnknownPenalty = 10;
  unknown_score_ -= kUnknownPenalty;
  pieces_ = Trie(std::move(pieces));
  symbols_ = Trie(std::move(symbols));
}

const SentencePieceRules::Piece* SentencePieceRules::find(std::string_view text) const {
  const std::optional<int32_t> index = pieces_.find(text);
  return index ? &model_.pieces[*index] : nullptr;
}

size_t SentencePieceRules::symbol_at(std::string_view text) const {
  size_t longest = 0;
  symbols_.for_each_prefix(text, [&](size_t size, int32_t /*index*/) { longest = size; });
  return longest;
}

std::string SentencePieceRules::normalize(std::string_view text) const {
  const bool squeezes = model_.remove_extra_whitespaces;
  std::string marked = model_.add_dummy_prefix && !text.empty() ? kSpaceMarker : "";
  for (bool follows_space = true; !text.empty();) {
    const size_t symbol = symbol_at(text);
    const auto rule = symbol == 0 && character_map_ ? character_map_->longest_rule(text) : std::nullopt;
    const size_t size = rule ? rule->size : std::max(symbol, first_character(text).size());
    std::string_view part = rule ? rule->replacement : text.substr(0, size);
    text.remove_prefix(size);
    while (squeezes && follows_space && part.starts_with(' ')) part.remove_prefix(1);
    if (part.empty()) continue;
    follows_space = part.ends_with(' ');
    marked += replace_all(part, " ", kSpaceMarker);
  }
  while (squeezes && marked.ends_with(kSpaceMarker)) marked.resize(marked.rfind(kSpaceMarker));
  return marked;
}

std::vector<std::string_view> SentencePieceRules::likeliest_cut(std::string_view text) const {
  constexpr float kSymbolBonus = 0.1F;  // for each byte after the first, so that a symbol beats any cut of it
  // best[n] is the last piece of the best cut of the first n bytes.
  struct Step {
    float total = 0;
    size_t size = 0;
  };
  std::vector<Step> best(text.size() + 1);
  for (size_t start = 0; start < text.size();) {
    const auto offer = [&](size_t size, float score) {
      Step& step = best[start + size];
      const float total = best[start].total + score;
      if (step.size == 0 || total > step.total) step = {total, size};
    };
    const size_t character_size = first_character(text.substr(start)).size();
    bool character_is_known = false;
    pieces_.for_each_prefix(text.substr(start), [&](size_t size, int32_t index) {
      const Piece& piece = model_.pieces[index];
      if (!is_spelled_out(piece)) return;
      offer(size, piece.kind == PieceKind::kNormal ? piece.score : kSymbolBonus * static_cast<float>(size - 1));
      character_is_known |= size == character_size;
    });
    if (!character_is_known) offer(character_size, unknown_score_);
    start += character_size;
  }
  std::vector<std::string_view> parts;
  for (size_t end = text.size(); end > 0; end -= best[end].size)
    parts.push_back(text.substr(end - best[end].size, best[end].size));
  std::ranges::reverse(parts);
  return parts;
}

// Keeps joining the neighbours that make the piece with the highest score, and of several the leftmost.
std::vector<std::string_view> SentencePieceRules::merged_cut(std::string_view text) const {
  // Indexed by the part's first byte, so that the next part is `size` further on. A size of 0 marks no part.
  struct Part {
    size_t size = 0, previous = 0;
    bool may_join = false;
  };
  std::vector<Part> parts(text.size() + 1);
  using Offer = std::tuple<float, size_t, size_t>;  // negated score, start, joined size
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto joined_size = [&](size_t start) -> size_t {
    const Part& next = parts[start + parts[start].size];
    return parts[start].may_join && next.may_join ? parts[start].size + next.size : 0;
  };
  const auto offer = [&](size_t start) {
    const size_t size = joined_size(start);
    const Piece* piece = find(text.substr(start, size));
    if (piece != nullptr && is_spelled_out(*piece)) offers.emplace(-piece->score, start, size);
  };
  for (size_t start = 0, previous = 0; start < text.size(); start += parts[start].size) {
    const size_t symbol = symbol_at(text.substr(start));
    parts[start] = {std::max(symbol, first_character(text.substr(start)).size()), previous, symbol == 0};
    if (start > 0) offer(previous);
    previous = start;
  }
  while (!offers.empty()) {
    const auto [score, start, size] = offers.top();
    offers.pop();
    if (joined_size(start) != size) continue;
    parts[start + parts[start].size] = {};
    parts[start].size = size;
    parts[start + size].previous = start;
    if (start > 0) offer(parts[start].previous);
    offer(start);
  }
  std::vector<std::string_view> cut;
  for (size_t start = 0; start < text.size(); start += parts[start].size)
    cut.push_back(text.substr(start, parts[start].size));
  return cut;
}

std::vector<std::string> SentencePieceRules::split(std::string_view text) const {
  const std::string marked = normalize(text);
  const bool merges = model_.algorithm == SentencePieceModel::Algorithm::kBpe;
  std::vector<std::string> pieces;
  bool follows_unknown = false;
  for (const std::string_view part : merges ? merged_cut(marked) : likeliest_cut(marked)) {
    const Piece* piece = find(part);
    const bool is_unknown = piece == nullptr || !is_spelled_out(*piece);
    if (is_unknown && model_.byte_fallback) {
      std::ranges::transform(part, std::back_inserter(pieces), byte_piece);
    } else if (is_unknown && follows_unknown) {
      pieces.back() += part;
    } else {
      pieces.emplace_back(part);
    }
    follows_unknown = is_unknown;
  }
  return pieces;
}

std::string SentencePieceRules::join(const std::vector<std::string>& pieces) const {
  std::string text, bytes;
  const auto end_bytes = [&] { text += replace_invalid_bytes(std::exchange(bytes, ""), kReplacementCharacter); };
  for (const std::string& spelling : pieces) {
    const Piece* piece = find(spelling);
    const bool is_byte = piece != nullptr && piece->kind == PieceKind::kByte;
    if (const std::optional<char> byte = is_byte ? byte_of_piece(spelling) : std::nullopt) {
      bytes += *byte;
      continue;
    }
    end_bytes();
    if (piece == nullptr) {
      text += spelling;
    } else if (piece->kind != PieceKind::kControl) {
      text += replace_all(spelling, kSpaceMarker, " ");
    }
  }
  end_bytes();
  return text;
}

}  // namespace partita
