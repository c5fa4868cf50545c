#include "text/tokenizer/unigram.h"

#include <algorithm>

#include "text/tokenizer/byte_symbols.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/unicode.h"

namespace partita {

Unigram::Unigram(const Settings& stage)
    : unknown_id_(read_index(stage["unk_id"])), falls_back_to_bytes_(stage["byte_fallback"].flag_or(false)) {
  for (const Settings& entry : stage["vocab"].items()) {
    const Json& pair = entry.values();
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_number()) {
      entry.refuse("it must be a piece and its score");
    }
    pieces_.push_back(pair[0].get<std::string>());
    scores_.push_back(pair[1].get<double>());
  }
  if (unknown_id_ >= size()) stage["unk_id"].refuse("it must be an id of the vocabulary");
  constexpr double kUnknownPenalty = 10;
  unknown_score_ = *std::min_element(scores_.begin(), scores_.end()) - kUnknownPenalty;

  std::vector<Trie::Entry> entries;
  entries.reserve(pieces_.size());
  for (const std::string& piece : pieces_) entries.emplace_back(piece, entries.size());
  trie_ = Trie(std::move(entries));
}

void Unigram::encode(std::string_view word, std::vector<int32_t>& ids) const {
  // best[n] is the last piece of the best cut of the first n bytes.
  struct Step {
    double total = 0;
    size_t start = 0;
    int32_t id = -1;
  };
  std::vector<Step> best(word.size() + 1);
  for (size_t start = 0; start < word.size();) {
    // A tie keeps the earlier offer, which is the longer last piece.
    const auto offer = [&](size_t size, int32_t id, double score) {
      Step& step = best[start + size];
      const double total = best[start].total + score;
      if (step.id < 0 || total > step.total) step = {total, start, id};
    };
    const size_t character_size = first_character(word.substr(start)).size();
    bool character_is_known = false;
    trie_.for_each_prefix(word.substr(start), [&](size_t size, int32_t id) {
      offer(size, id, scores_[id]);
      character_is_known |= size == character_size;
    });
    if (!character_is_known) offer(character_size, unknown_id_, unknown_score_);
    start += character_size;
  }

  const size_t first = ids.size();
  for (size_t end = word.size(); end > 0;) {
    size_t start = best[end].start;
    if (best[end].id == unknown_id_) {
      while (start > 0 && best[start].id == unknown_id_) start = best[start].start;
      append_unknown(word.substr(start, end - start), ids);
    } else {
      ids.push_back(best[end].id);
    }
    end = start;
  }
  std::reverse(ids.begin() + static_cast<ptrdiff_t>(first), ids.end());
}

// Backwards, as encode() gathers them. A run of unknown characters gives all of its bytes, or else one unknown id.
void Unigram::append_unknown(std::string_view text, std::vector<int32_t>& ids) const {
  const auto has_piece = [&](char byte) { return find(byte_piece(byte)).has_value(); };
  if (!falls_back_to_bytes_ || text == pieces_[unknown_id_] || !std::ranges::all_of(text, has_piece))
    return ids.push_back(unknown_id_);
  for (auto byte = text.rbegin(); byte != text.rend(); ++byte) ids.push_back(find(byte_piece(*byte)).value());
}

}  // namespace partita
