#include "kernels/cpu/search.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <vector>

#include "kernels/cpu/vector_math.h"
#include "kernels/search/advance.h"
#include "kernels/search/rank.h"

namespace partita::cpu {
namespace {

using search::kInfinity;
using search::Scores;

// One thread; see search/team.h.
class Team {
 public:
  void each(int count, auto body) {
#pragma omp simd
    for (int i = 0; i < count; ++i) body(i);
  }

  void once(auto body) { body(); }

  void rewrite_columns(int rows, int cols, auto load, auto store) {
    std::vector<decltype(load(0, 0))> column(rows);
    for (int col = 0; col < cols; ++col) {
      for (int row = 0; row < rows; ++row) column[row] = load(row, col);
      for (int row = 0; row < rows; ++row) store(row, col, column[row]);
    }
  }

  float sum(int count, auto term) {
    double total = 0;
    for (int i = 0; i < count; ++i) total += term(i);
    return static_cast<float>(total);
  }

  float max(int count, auto term) {
    float largest = -kInfinity;
#pragma omp simd reduction(max : largest)
    for (int i = 0; i < count; ++i) largest = std::max(largest, term(i));
    return largest;
  }

  bool are_finite(const float* values, int count) {
    return max(count, [&](int i) { return std::fabs(values[i]) < kInfinity ? 0.0F : 1.0F; }) <= 0;
  }

  float log_sum_exp(const float* values, int count, bool must_be_finite = false) {
    if (must_be_finite && !are_finite(values, count)) return kInfinity;
    const float largest = maximum(values, count);
    if (largest == -kInfinity) return largest;
    powers_.assign(values, values + count);
    return largest + std::log(exponentiate(powers_.data(), count, largest));
  }

  void best(const Scores& scores, auto bound, auto key, int wanted, auto emit) {
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> kept({}, std::vector<uint64_t>(wanted));
    float least = -kInfinity;  // a smaller key cannot enter
    for (int i = 0; i < scores.count; ++i) {
      if (bound(i, scores.values[i]) < least) continue;
      const uint64_t rank = search::rank_of(key(i, scores.values[i]), i);
      if (rank < kept.top()) continue;
      kept.pop();
      kept.push(rank);
      if (kept.top() != 0) least = search::from_ordered_bits(kept.top() >> 32);
    }
    for (; !kept.empty(); kept.pop()) emit(static_cast<int>(kept.size()) - 1, search::index_of(kept.top()));
  }

  // Few keys reach the goal as a rule, so they are sorted in growing runs.
  float threshold(int count, auto key, auto weight, float goal) {
    ranks_.clear();
    for (int i = 0; i < count; ++i) {
      if (key(i) > -kInfinity) ranks_.push_back(search::rank_of(key(i), i));
    }
    double total = 0;
    for (int64_t place = 0, sorted = 0; place < std::ssize(ranks_); ++place) {
      if (place == sorted) {
        sorted = std::min<int64_t>(std::ssize(ranks_), 64 + 8 * place);
        std::partial_sort(ranks_.begin() + place, ranks_.begin() + sorted, ranks_.end(), std::greater<>());
      }
      total += weight(search::index_of(ranks_[place]));
      if (total >= goal) return key(search::index_of(ranks_[place]));
    }
    return -kInfinity;
  }

  Scores shortlist(const Scores& all, int wanted) {
    if (!all.gains_by_shortlist(wanted)) return all;
    float least = kInfinity;
    const auto itself = [](int /*index*/, float score) { return score; };
    best(all, itself, itself, wanted, [&](int, int id) { least = std::min(least, all.values[id]); });
    listed_ids_.clear();
    listed_scores_.clear();
    for (int id = 0; id < all.count; ++id) {
      if (all.values[id] < least) continue;
      listed_ids_.push_back(id);
      listed_scores_.push_back(all.values[id]);
    }
    return {listed_scores_.data(), static_cast<int>(listed_ids_.size()), listed_ids_.data()};
  }

 private:
  std::vector<int32_t> listed_ids_;
  std::vector<float> listed_scores_;
  std::vector<float> powers_;
  std::vector<uint64_t> ranks_;
};

}  // namespace

void step_search(const SearchOp& op) {
  static thread_local Team team;
#pragma omp parallel for schedule(dynamic) if (op.step_rows() > 1)
  for (int64_t row = 0; row < op.step_rows(); ++row)
    op.rules.do_sample ? search::rank_candidates<true>(team, op, row) : search::rank_candidates<false>(team, op, row);
  if (!op.parts.advances) return;
  for (int64_t place = 0; place < op.search_count; ++place) search::advance(team, op, place);
}

}  // namespace partita::cpu
