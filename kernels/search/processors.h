#pragma once

#include "kernels/search/sequence.h"
#include "kernels/search/team.h"

// transformers' logits processors, in its order, on one row's scores.
namespace partita::search {

template <typename Team>
class Processors {
 public:
  PARTITA_ON_DEVICE Processors(Team& team, const SearchOp& op, int64_t row, float* logits)
      : team_(team),
        rules_(op.rules),
        lists_(op.lists),
        scores_(logits),
        count_(op.vocabulary),
        candidates_(static_cast<int>(op.candidates.cols)),
        scratch_(op.scratch[row]),
        state_(op.rows[row]),
        sequence_(sequence_of(op, row)),
        prompt_(prompt_of(op, row)) {}

  // It comes before `constrain`, and says whether all scores are finite.
  PARTITA_ON_DEVICE bool survey() {
    if (rules_.strategy != Strategy::beam) return team_.are_finite(scores_, count_);
    shift_ = team_.log_sum_exp(scores_, count_, /*must_be_finite=*/true);
    return fabsf(shift_) < kInfinity;
  }

  // With `is_last`, only `conclude` follows. A ban needs no normalized scores, so a beam's are then seldom written.
  PARTITA_ON_DEVICE void constrain(bool is_last) {
    if (!is_last || rules_.repetition_penalty != 1 || rules_.renormalize_logits) {
      subtract(shift_);
      shift_ = 0;
    }
    if (rules_.repetition_penalty != 1) penalize_repetition();
    if (rules_.no_repeat_ngram_size > 0) ban_ngrams_of(sequence_, rules_.no_repeat_ngram_size);
    if (rules_.encoder_no_repeat_ngram_size > 0) ban_ngrams_of(prompt_, rules_.encoder_no_repeat_ngram_size);
    if (lists_.bad_words.count > 0) ban_bad_words();
    if (state_.length < state_.min_length) ban(lists_.end_tokens);

    const bool forces_first = rules_.forced_bos_token_id >= 0 && sequence_.size() == state_.length + 1;
    if (forces_first && state_.length == 0) force({&rules_.forced_bos_token_id, 1});
    if (state_.length + 1 == state_.max_length) force(lists_.forced_end_tokens);
    ban(lists_.suppressed);
    if (state_.length == (forces_first ? 1 : 0)) ban(lists_.suppressed_first);
  }

  // For sampling. transformers runs a user's own processors before these.
  PARTITA_ON_DEVICE void warp() {
    if (rules_.top_k > 0) shorten_to_top_k();
    const auto score = [&](int id) { return scores_[id]; };
    if (rules_.temperature != 1) team_.each(count_, [&](int id) { scores_[id] /= rules_.temperature; });
    if (rules_.top_k > 0) keep(score, nth_largest(score, rules_.top_k));
    if (rules_.top_p < 1) keep_mass(score, rules_.top_p);
    if (rules_.min_p > 0) keep(score, team_.max(count_, score) + logf(rules_.min_p));
    if (rules_.typical_p < 1) {
      const float typical = log_total() - entropy();
      keep_mass([&](int id) { return -fabsf(scores_[id] - typical); }, rules_.typical_p);
    }
    if (rules_.epsilon_cutoff > 0) keep(score, log_total() + logf(rules_.epsilon_cutoff));
    if (rules_.eta_cutoff > 0) {
      const float log_eta = logf(rules_.eta_cutoff);
      const float least = fminf(log_eta, log_eta / 2 - entropy());
      keep(score, log_total() + least);
    }
  }

  // What is still to be taken from each of the concluded scores.
  PARTITA_ON_DEVICE float shift() const { return shift_; }

  // Tokens that the result leaves out are banned.
  PARTITA_ON_DEVICE Scores conclude() {
    if (rules_.renormalize_logits || rules_.strategy == Strategy::contrastive) subtract(log_total());
    return {scores_, count_, ids_};
  }

 private:
  PARTITA_ON_DEVICE float log_total() { return team_.log_sum_exp(scores_, count_); }

  PARTITA_ON_DEVICE void subtract(float shift) {
    if (shift != 0 && shift > -kInfinity) team_.each(count_, [&](int id) { scores_[id] -= shift; });
  }

  // A token that occurs twice is penalized once, so all scores are read before any is written.
  PARTITA_ON_DEVICE void penalize_repetition() {
    const float penalty = rules_.repetition_penalty;
    team_.each(sequence_.size(), [&](int i) { scratch_[i] = scores_[sequence_[i]]; });
    team_.each(sequence_.size(),
               [&](int i) { scores_[sequence_[i]] = scratch_[i] < 0 ? scratch_[i] * penalty : scratch_[i] / penalty; });
  }

  PARTITA_ON_DEVICE void ban_ngrams_of(const Sequence& text, int size) {
    team_.each(text.size() - size + 1, [&](int first) {
      if (sequence_.ends_with(text, first, size - 1)) scores_[text[first + size - 1]] = -kInfinity;
    });
  }

  PARTITA_ON_DEVICE void ban_bad_words() {
    team_.each(lists_.bad_words.count, [&](int index) {
      const IdList word = lists_.bad_words[index];
      // transformers passes over a word that is longer than the sequence so far.
      if (word.count <= sequence_.size() && sequence_.ends_with(word, 0, word.count - 1)) {
        scores_[word[word.count - 1]] = -kInfinity;
      }
    });
  }

  PARTITA_ON_DEVICE void ban(const IdList& tokens) {
    if (tokens.count > 0) team_.each(tokens.count, [&](int i) { scores_[tokens[i]] = -kInfinity; });
  }

  PARTITA_ON_DEVICE void force(const IdList& tokens) {
    if (tokens.count > 0) team_.each(count_, [&](int id) { scores_[id] = tokens.contains(id) ? shift_ : -kInfinity; });
  }

  // Later rules then read a few scores, and not the whole vocabulary. A beam's candidates outnumber its end tokens.
  PARTITA_ON_DEVICE void shorten_to_top_k() {
    const Scores listed = team_.shortlist({scores_, count_}, rules_.top_k > candidates_ ? rules_.top_k : candidates_);
    scores_ = listed.values;
    count_ = listed.count;
    ids_ = listed.ids;
  }

  PARTITA_ON_DEVICE float entropy() {
    const float shift = log_total();
    return team_.sum(count_, [&](int id) {
      return scores_[id] > -kInfinity ? (shift - scores_[id]) * expf(scores_[id] - shift) : 0;
    });
  }

  template <typename Key>
  PARTITA_ON_DEVICE float nth_largest(Key key, int place) {
    if (place == 1) return team_.max(count_, key);
    const auto one = [](int) { return 1.0F; };
    return team_.threshold(count_, key, one, static_cast<float>(place));
  }

  template <typename Key>
  PARTITA_ON_DEVICE void keep_mass(Key key, float mass) {
    const float shift = log_total();
    const auto probability = [&](int id) { return expf(scores_[id] - shift); };
    keep(key, team_.threshold(count_, key, probability, mass));
  }

  // Bans tokens whose key is under `least`. A beam is left enough tokens that one of them does not end it.
  template <typename Key>
  PARTITA_ON_DEVICE void keep(Key key, float least) {
    const int ends = lists_.end_tokens.count > 0 ? lists_.end_tokens.count : 1;
    least = fminf(least, nth_largest(key, rules_.strategy == Strategy::beam ? ends + 1 : 1));
    team_.each(count_, [&](int id) {
      if (key(id) < least) scores_[id] = -kInfinity;
    });
  }

  Team& team_;
  const SearchRules& rules_;
  const SearchLists& lists_;
  float* scores_;
  int count_;
  const int32_t* ids_ = nullptr;  // of the scores, once they are shortened
  float shift_ = 0;               // see shift()
  int candidates_;
  float* scratch_;
  SearchRow state_;
  Sequence sequence_;
  Sequence prompt_;
};

}  // namespace partita::search
