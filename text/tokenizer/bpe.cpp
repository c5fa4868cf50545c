#include "text/tokenizer/bpe.h"

#include <fmt/format.h>

#include <algorithm>
#include <queue>
#include <utility>

#include "text/tokenizer/byte_symbols.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/unicode.h"

namespace partita {
namespace {

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

// A merge is written as "a b" or as ["a", "b"].
std::pair<std::string_view, std::string_view> halves_of(const Settings& merge) {
  const Json& value = merge.values();
  if (value.is_array() && value.size() == 2 && value[0].is_string() && value[1].is_string()) {
    return {value[0].get_ref<const std::string&>(), value[1].get_ref<const std::string&>()};
  }
  if (!value.is_string() || std::ranges::count(merge.text(), ' ') != 1) merge.refuse("it must be two pieces");
  const std::string_view text = merge.text();
  return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
}

}  // namespace

Bpe::Bpe(const Settings& stage)
    : fuses_unknown_(stage["fuse_unk"].flag_or(false)),
      falls_back_to_bytes_(stage["byte_fallback"].flag_or(false)),
      prefers_whole_words_(stage["ignore_merges"].flag_or(false)) {
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!stage[affix].text_or("").empty()) stage[affix].refuse_unsupported("null, \"\"");
  }
  if (!stage["dropout"].is_null() && stage["dropout"].values() != 0) stage["dropout"].refuse_unsupported("null, 0");
  read_vocabulary(stage["vocab"]);
  read_merges(stage["merges"]);
  if (const Settings unknown = stage["unk_token"]; !unknown.is_null()) unknown_id_ = id_of(unknown.text(), unknown);
}

void Bpe::read_vocabulary(const Settings& vocabulary) {
  const auto entries = vocabulary.members();
  pieces_.resize(entries.size());
  ids_.reserve(entries.size());
  std::vector<bool> taken(entries.size());
  for (const auto& [piece, entry] : entries) {
    const int32_t id = read_index(entry);
    if (id >= size() || taken[id]) entry.refuse(fmt::format("it must be an id of its own below {}", size()));
    taken[id] = true;
    pieces_[id] = piece;
    ids_[pieces_[id]] = id;
  }
}

void Bpe::read_merges(const Settings& list) {
  merges_.reserve(list.values().size());
  int32_t rank = 0;
  for (const Settings& merge : list.items()) {
    const auto [left, right] = halves_of(merge);
    const uint64_t key = pair_key(id_of(left, merge), id_of(right, merge));
    merges_[key] = {rank++, id_of(std::string(left).append(right), merge)};
  }
}

int32_t Bpe::id_of(std::string_view piece, const Settings& user) const {
  const std::optional<int32_t> id = find(piece);
  if (!id) user.refuse(fmt::format("it needs the piece \"{}\", which the vocabulary lacks", piece));
  return *id;
}

std::optional<int32_t> Bpe::find(std::string_view piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

// All of the character's bytes, or none.
bool Bpe::append_byte_pieces(std::string_view character, std::vector<int32_t>& ids) const {
  const size_t before = ids.size();
  for (const char byte : character) {
    const std::optional<int32_t> id = find(byte_piece(byte));
    if (!id) {
      ids.resize(before);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

std::vector<int32_t> Bpe::character_ids(std::string_view word) const {
  std::vector<int32_t> ids;
  // As in tokenizers, an unknown id waits for the next known character, so byte pieces overtake it.
  bool unknown_waits = false;
  const auto flush = [&] {
    if (std::exchange(unknown_waits, false) && unknown_id_) ids.push_back(*unknown_id_);
  };
  for (const std::string_view character : characters_of(word)) {
    if (const std::optional<int32_t> id = find(character)) {
      flush();
      ids.push_back(*id);
    } else if (!falls_back_to_bytes_ || !append_byte_pieces(character, ids)) {
      if (!fuses_unknown_) flush();
      unknown_waits = true;
    }
  }
  flush();
  return ids;
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  if (const std::optional<int32_t> whole = prefers_whole_words_ ? find(word) : std::nullopt) {
    ids.push_back(*whole);
    return;
  }
  // A linked list and a heap make a word of n characters cost n log n.
  constexpr int32_t kAbsorbed = -1;
  struct Symbol {
    int32_t id;
    size_t previous, next;  // past the last index where there is none
  };
  std::vector<Symbol> symbols;
  for (const int32_t id : character_ids(word)) symbols.push_back({id, symbols.size() - 1, symbols.size() + 1});

  const auto merge_at = [&](size_t left) -> const Merge* {
    if (left >= symbols.size() || symbols[left].id == kAbsorbed || symbols[left].next >= symbols.size()) return nullptr;
    const auto found = merges_.find(pair_key(symbols[left].id, symbols[symbols[left].next].id));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Offer = std::tuple<int32_t, size_t, int32_t>;  // rank, left symbol, joined id
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](size_t left) {
    if (const Merge* merge = merge_at(left)) offers.emplace(merge->rank, left, merge->id);
  };
  for (size_t left = 0; left < symbols.size(); ++left) offer(left);

  while (!offers.empty()) {
    const auto [rank, left, id] = offers.top();
    offers.pop();
    const Merge* current = merge_at(left);
    if (current == nullptr || current->id != id) continue;
    Symbol& joined = symbols[left];
    symbols[joined.next].id = kAbsorbed;
    joined = {id, joined.previous, symbols[joined.next].next};
    if (joined.next < symbols.size()) symbols[joined.next].previous = left;
    offer(joined.previous);
    offer(left);
  }
  for (size_t at = 0; at < symbols.size(); at = symbols[at].next) ids.push_back(symbols[at].id);
}

}  // namespace partita
