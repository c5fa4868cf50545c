// However a step is divided, attention to the KV cache must give the bits of attention over whole sequences.
#include <fmt/format.h>

#include "tests/kernels/attention_problem.h"

namespace partita {
namespace {

constexpr int32_t kSegment = AttentionWork::kSegmentKeys;

class CachedAttentionTest : public AttentionFixture {
 protected:
  // One sequence, whose keys are also scattered over a cache. Without a causal mask it has 70 queries.
  void prepare(const Heads& heads, const Case& test) {
    const int32_t keys = test.key_lengths.front();
    const int32_t queries = test.causal ? keys : 70;
    causal_ = test.causal;
    problem_ = make_problem(heads, test.window, queries, keys, test.bias);
    bias_ = bias_of(problem_);
    const Tensor output = poisoned(queries, heads.width(), dtype());
    kernels_->attend({problem_.heads,
                      bias_,
                      causal_,
                      sequences({queries}),
                      sequences({keys}),
                      put(problem_.queries, dtype()),
                      {put(problem_.keys, dtype()), put(problem_.values, dtype())},
                      output});
    whole_ = get(output);

    Matrix last(queries, heads.width());
    problem_.attend(queries - 1, queries - 1, range(0, keys), last);
    expect_close(output.slice_rows(queries - 1, 1), picked(last, {queries - 1}), dtype());

    slots_.resize(keys + 9);
    std::iota(slots_.begin(), slots_.end(), 0);
    std::ranges::shuffle(slots_, std::mt19937(keys));
    memory_ = Matrix(keys, 2 * heads.key_width());
    for (int64_t i = 0; i < std::ssize(problem_.keys.values); ++i) {
      memory_(i / heads.key_width(), i % heads.key_width()) = problem_.keys.values[i];
      memory_(i / heads.key_width(), heads.key_width() + i % heads.key_width()) = problem_.values.values[i];
    }
  }

  static Matrix picked(const Matrix& all, const std::vector<int32_t>& rows) {
    Matrix some(std::ssize(rows), all.cols);
    for (int64_t i = 0; i < std::ssize(some.values); ++i) some.values[i] = all(rows[i / all.cols], i % all.cols);
    return some;
  }

  // With the first `count` keys stored, and NaN in all other slots.
  Tensor cache_of(int64_t count) {
    const Tensor cache = poisoned(std::ssize(slots_), memory_.cols, dtype());
    kernels_->store({put(memory_, dtype()).slice_rows(0, count), put(slots_), cache});
    return cache;
  }

  int32_t item_tokens() const {
    const int heads = AttentionWork::heads_in_block(problem_.heads, !bias_.table.empty());
    return divides() ? AttentionWork::kBlockQueries / heads : 100;
  }
  bool divides() const { return kernels_->attention_blocks(problem_.heads) > 0; }
  int32_t end_of(int32_t position) const { return causal_ ? position + 1 : static_cast<int32_t>(memory_.rows); }

  // With fewer rows than items, so that a GPU's blocks take several each.
  AttentionWork work_of(const std::vector<AttentionItem>& items) {
    constexpr int64_t kWords = sizeof(AttentionItem) / sizeof(int32_t);
    const auto* words = reinterpret_cast<const int32_t*>(items.data());
    return {put({words, words + items.size() * kWords}, kWords).slice_rows(0, ceil_div(std::ssize(items), 2)),
            put({static_cast<int32_t>(items.size())})};
  }

  void expect_same_bits(const std::vector<int32_t>& positions, const std::vector<AttentionItem>& items,
                        const std::vector<int32_t>& first_partials, const Tensor& cache, const Tensor& fresh = {}) {
    const Heads& heads = problem_.heads;
    AttentionWork work = work_of(items);
    work.has_beams = positions.size() > items.size();
    if (!first_partials.empty()) {
      work.first_partials = put(first_partials);
      work.partials = poisoned(first_partials.back(), AttentionWork::partial_width(heads), DType::f32);
    }
    const Tensor output = poisoned(std::ssize(positions), heads.width(), dtype(), 8);
    kernels_->attend_cached({heads, bias_, causal_, put(picked(problem_.queries, positions), dtype(), 8),
                             put(positions), output, cache, put(slots_, std::ssize(slots_)), work, fresh,
                             /*is_cache_settled=*/items.size() % 2 == 1});
    const Matrix actual = get(output);
    const Matrix expected = picked(whole_, positions);
    const auto differs = std::ranges::mismatch(actual.values, expected.values).in1;
    EXPECT_TRUE(differs == actual.values.end())
        << "at position " << positions.at((differs - actual.values.begin()) / actual.cols);
  }

  void check_chunk(int32_t first, int32_t count) {
    SCOPED_TRACE("a chunk of a prompt");
    std::vector<int32_t> positions(count);
    std::iota(positions.begin(), positions.end(), first);
    std::vector<AttentionItem> items;
    for (int32_t token = 0; token < count; token += item_tokens()) {
      const int32_t tokens = std::min(item_tokens(), count - token);
      const int32_t last = first + token + tokens - 1;
      items.push_back({token, tokens, first + token, last, 0, 0, end_of(last)});
    }
    expect_same_bits(positions, items, {}, cache_of(end_of(positions.back())));
  }

  // The token's key is not in the cache yet. Its first item ends at `first_end`, and the others have a segment each.
  void check_decoding(int32_t position, int32_t first_end) {
    SCOPED_TRACE(fmt::format("decoding at {}, in parts from {}", position, first_end));
    const int32_t end = end_of(position);
    std::vector<AttentionItem> items{{0, 1, position, position, 0, 0, end}};
    std::vector<int32_t> first_partials;
    if (divides() && first_end < end) {
      items.clear();
      for (int32_t first = 0; first < end; first = items.back().end_key) {
        items.push_back({0, 1, position, position, 0, first, std::min(end, first == 0 ? first_end : first + kSegment),
                         static_cast<int32_t>(items.size())});
      }
      first_partials = {0, static_cast<int32_t>(items.size())};
    }
    if (!causal_) return expect_same_bits({position}, items, first_partials, cache_of(end));
    const Tensor cache = cache_of(position);
    const Matrix fresh = picked(memory_, {position});
    expect_same_bits({position}, items, first_partials, cache, put(fresh, dtype(), 8));
    EXPECT_EQ(get(cache.slice_rows(slots_[position], 1)).values, fresh.values);
  }

  // So many tokens, in items of `together`, that a GPU gives each item to one warp. A decoded token's key is fresh.
  void check_many_tokens(const std::vector<int32_t>& some_positions, int32_t together) {
    SCOPED_TRACE(fmt::format("many tokens, {} together", together));
    const int items_wanted =
        (divides() ? 3000 : 10) / AttentionWork::blocks_for_item(problem_.heads, !bias_.table.empty());
    std::vector<int32_t> positions;
    std::vector<AttentionItem> items;
    while (std::ssize(items) < items_wanted || items.size() % 2 == 0) {
      const int32_t first = some_positions[items.size() % some_positions.size()];
      const int32_t last = first + together - 1;
      items.push_back({static_cast<int32_t>(positions.size()), together, first, last, 0, 0, end_of(last)});
      for (int32_t position = first; position <= last; ++position) positions.push_back(position);
    }
    if (!causal_ || together > 1) return expect_same_bits(positions, items, {}, cache_of(memory_.rows));
    const int32_t newest = std::ranges::max(positions);
    const Tensor cache = cache_of(newest);
    expect_same_bits(positions, items, {}, cache, put(picked(memory_, positions), dtype(), 8));
    EXPECT_EQ(get(cache.slice_rows(slots_[newest], 1)).values, picked(memory_, {newest}).values);
  }

  // All tokens see the first two segments through one item.
  void check_shared_prefix(std::vector<int32_t> positions) {
    SCOPED_TRACE("a shared prefix");
    positions.resize(std::min<size_t>(positions.size(), item_tokens()));
    const auto [least, greatest] = std::ranges::minmax(positions);
    std::vector<AttentionItem> items{
        {0, static_cast<int32_t>(positions.size()), least, greatest, 0, 0, 2 * kSegment, 0}};
    std::vector<int32_t> first_partials{0};
    for (const int32_t position : positions) {
      const auto token = static_cast<int32_t>(first_partials.size()) - 1;
      int32_t part = 1;
      for (int32_t first = 2 * kSegment; first < end_of(position); first += kSegment) {
        items.push_back({token, 1, position, position, 0, first, std::min(end_of(position), first + kSegment), part++});
      }
      first_partials.push_back(first_partials.back() + part);
    }
    expect_same_bits(positions, items, first_partials, cache_of(memory_.rows));
  }

  Problem problem_{{}, {0, 0}, {0, 0}, {0, 0}, Bias::none, {0, 0}};
  bool causal_ = false;
  PositionBias bias_;
  Matrix whole_{0, 0};
  Matrix memory_{0, 0};  // keys beside values
  std::vector<int32_t> slots_;
};

TEST_P(CachedAttentionTest, InADecoder) {
  for (const Case& test :
       {Case{"plain", {}, {1601}, true, Bias::none}, Case{"buckets", {}, {1601}, true, Bias::by_distance},
        Case{"ALiBi", {}, {1601}, true, Bias::by_key}, Case{"short window", {}, {1601}, true, Bias::none, 0, 20},
        Case{"long window", {}, {1601}, true, Bias::by_key, 0, 700},
        Case{"sinks", {}, {1601}, true, Bias::sinks, 0, 600}, Case{"cap", {}, {1601}, true, Bias::cap, 0, 100},
        Case{"growing keys", {}, {1601}, true, Bias::growing_keys}}) {
    for (const Heads& heads : kHeads) {
      SCOPED_TRACE(fmt::format("{}, head size {}", test.name, heads.size));
      prepare(heads, test);
      for (const auto& [first, count] : {std::pair{0, 1}, {0, 131}, {37, 5}, {477, 140}, {1500, 101}})
        check_chunk(first, count);
      for (const int32_t position : {0, 63, 64, 511, 512, 1600}) {
        for (const int32_t first_end : {kSegment, 2 * kSegment, 4 * kSegment}) check_decoding(position, first_end);
      }
      check_many_tokens({0, 63, 64, 511, 512, 1100, 130}, 1);
      check_many_tokens({0, 60, 510}, 3);
      if (divides()) check_shared_prefix({1600, 1024, 1333, 1535, 1536});
    }
  }
}

TEST_P(CachedAttentionTest, ToASource) {
  for (const int32_t keys : {1, 257, 1100}) {
    for (const Heads& heads : kHeads) {
      SCOPED_TRACE(fmt::format("{} keys, head size {}", keys, heads.size));
      prepare(heads, {"cross", {}, {keys}, false, Bias::none});
      check_chunk(0, 70);
      check_chunk(9, 4);
      check_decoding(5, kSegment);
      check_many_tokens({0, 7}, 5);
    }
  }
}

// More heads share their keys than a GPU's block has rows, as in Falcon 7B.
TEST_P(CachedAttentionTest, WithALargeGroup) {
  for (const Heads& heads : {Heads{71, 16, 0.25F, 71}, Heads{14, 64, 0.125F, 7}}) {
    prepare(heads, {"ALiBi", {}, {530}, true, Bias::by_key});
    check_chunk(500, 30);
    check_decoding(529, kSegment);
    check_decoding(100, kSegment);
  }
}

// Two tokens that share their first segment decode in one step.
TEST_P(CachedAttentionTest, TurnsAsARotationWould) {
  constexpr int32_t kKeys = 1200;
  const std::vector<int32_t> positions{700, 1100};
  for (const Heads& heads :
       {Heads{4, 64, 0.125F, 4}, Heads{4, 128, 0.1F, 2}, Heads{2, 256, 0.1F, 2}, Heads{2, 80, 0.1F, 1}}) {
    for (const bool has_norms : {false, true}) {
      SCOPED_TRACE(fmt::format("head size {}, norms {}", heads.size, has_norms));
      std::vector<AttentionItem> items{{0, 1, 700, 700, 0, 0, 701}, {1, 1, 1100, 1100, 1, 0, 1101}};
      if (kernels_->attention_blocks(heads) > 0) {
        items = {{0, 2, 700, 1100, 0, 0, kSegment, 0},
                 {0, 1, 700, 700, 0, kSegment, 701, 1},
                 {1, 1, 1100, 1100, 1, kSegment, 2 * kSegment, 1},
                 {1, 1, 1100, 1100, 1, 2 * kSegment, 1101, 2}};
      }
      std::vector<int32_t> slots(size_t{2} * kKeys);
      std::iota(slots.begin(), slots.end(), 0);
      const Matrix projected = random(2, heads.width() + 2 * heads.key_width());
      const Matrix memory = random(int64_t{2} * kKeys, 2 * heads.key_width());
      const auto norm = [&] {
        return has_norms ? Norm{NormKind::rms, put(random(1, heads.size), dtype()), {}, 1e-6F} : Norm();
      };
      RotaryOp turn{heads, {},    put(positions), put(random(1, heads.size / 2), DType::f32),
                    false, 1.25F, norm(),         norm()};
      const auto results_of = [&](bool at_once) {
        const Tensor all = put(projected, dtype());
        turn.vectors = all.slice_cols(0, heads.width() + heads.key_width());
        AttentionWork work = work_of(items);
        if (items.size() > 2) {
          work.first_partials = put({0, 2, 5});
          work.partials = poisoned(5, AttentionWork::partial_width(heads), DType::f32);
        }
        const CachedAttentionOp op{heads,
                                   {},
                                   true,
                                   all.slice_cols(0, heads.width()),
                                   turn.positions,
                                   poisoned(2, heads.width(), dtype()),
                                   put(memory, dtype()),
                                   put(slots, kKeys),
                                   work,
                                   all.slice_cols(heads.width(), 2 * heads.key_width()),
                                   true};
        if (!at_once) kernels_->rotate(turn);
        at_once ? kernels_->turn_and_attend(turn, op) : kernels_->attend_cached(op);
        return std::pair{get(op.output).values, get(op.cache).values};
      };
      EXPECT_TRUE(results_of(true) == results_of(false));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, CachedAttentionTest, KernelTest::all_settings(), KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
