// However a row is batched, cut into chunks, shared or computed again, it gets the tokens and bits that it gets alone.
#include "runtime/generation/generator.h"

#include <gtest/gtest.h>

#include "core/host_device.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/support/tiny_models.h"

namespace partita {
namespace {

// The generator then learns of each stop a step late, as on a GPU.
class LaggingHost final : public HostDevice {
 public:
  bool computes_in_background() const override { return true; }
};

using Answers = std::map<int64_t, std::vector<std::pair<TokenIds, std::vector<float>>>>;

class Generating : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int64_t kLongestPrompt = 90;
  static constexpr int64_t kMostSteps = 100;

  void SetUp() override {
    if (GetParam() == "cuda" && count_gpus().usable == 0) GTEST_SKIP() << "there is no GPU";
    backend_ = open_backend(*world_, GetParam() == "cuda" ? std::optional(0) : std::nullopt, /*trains=*/true);
    backend_.disks.emplace();
    if (GetParam() == "lagging") first_device_ = std::exchange(backend_.device, std::make_unique<LaggingHost>());
    for (int row = 0; row < 9; ++row) {
      // Rows begin alike in threes.
      TokenIds prompt(row == 4 ? 1 : kLongestPrompt - int64_t{7} * row);
      for (size_t place = 0; place < prompt.size(); ++place)
        prompt[place] = static_cast<int32_t>(random_bits(place < 35 ? row / 3 : row + 9, place) % 23);
      examples_.push_back({.source = prompt,
                           .min_new_tokens = row % 3 * int64_t{20},
                           .max_new_tokens = kMostSteps - 1 - row,
                           .random_stream = static_cast<uint64_t>(row)});
    }
  }

  // The cache holds the longest search, and `spare_pages` more.
  void load(const ModelSpec& spec, DType dtype, int64_t searches, int64_t chunk, int64_t spare_pages) {
    generator_.reset();
    engine_.reset();
    weights_ = seeded_weights(spec);
    const int64_t rows = searches * settings_.rules.rows_of_a_search();
    const int64_t least = round_up(kLongestPrompt, kPageSlots) + rows / searches * round_up(kMostSteps, kPageSlots);
    limits_ = {searches,
               spec.encoder ? 2 * kLongestPrompt : 0,
               0,
               kLongestPrompt + kMostSteps,
               rows,
               kMostSteps,
               rows + chunk,
               least + spare_pages * kPageSlots,
               settings_.rules.strategy == Strategy::contrastive};
    const MemoryPlanner planner(*weights_.model, {.dtype = dtype}, {}, least_share_of_memory(*world_, backend_));
    engine_.emplace(backend_, *weights_.model, *weights_.reader,
                    planner.plan({{PassKind::prefill, PassKind::decode}, {}, limits_, least}));
    generator_.emplace(*world_, *engine_);
  }

  // Without `shares`, each row runs alone in an empty cache.
  Answers generate(bool shares = true) {
    Generator& generator = generator_.value();
    Answers answers;
    for (int64_t next = 0; next < std::ssize(examples_);) {
      if (!shares) generator.forget_prompts();
      generator.start(settings_, examples_, limits_, /*scores=*/false);
      for (const int64_t end = shares ? std::ssize(examples_) : next + 1; next < end; ++next) generator.add(next);
      for (Generator::Events events; !events.pauses;) {
        events = generator.step({}, /*wants_pause=*/false);
        for (const auto& [index, sequences] : events.finished) {
          for (const Generated& sequence : sequences)
            answers[index].emplace_back(sequence.tokens, sequence.log_probabilities);
        }
      }
    }
    return answers;
  }

  EngineCounts counts() const { return engine_.value().counts(); }

  std::unique_ptr<World> world_ = make_solo_world();
  std::unique_ptr<Device> first_device_;
  Backend backend_;
  ModelWeights weights_;
  GenerationSettings settings_{.log_probability_temperature = 1};
  std::vector<Example> examples_;
  BatchLimits limits_;
  std::optional<Engine> engine_;
  std::optional<Generator> generator_;
};

// Their heads fit the tensor cores.
std::vector<ModelSpec> aligned_models() {
  return {spec_of({{"model_type", "mistral"},
                   {"vocab_size", 23},
                   {"hidden_size", 64},
                   {"intermediate_size", 64},
                   {"num_attention_heads", 4},
                   {"num_key_value_heads", 2},
                   {"num_hidden_layers", 2},
                   {"sliding_window", 70}}),
          spec_of({{"model_type", "t5"},
                   {"vocab_size", 23},
                   {"d_model", 64},
                   {"d_kv", 8},
                   {"num_heads", 3},
                   {"d_ff", 40},
                   {"num_layers", 1},
                   {"decoder_start_token_id", 0}})};
}

TEST_P(Generating, ARowGetsTheSameBitsInATightCache) {
  for (const ModelSpec& spec : aligned_models()) {
    for (const SearchRules& rules :
         {SearchRules{.width = 2, .do_sample = true, .temperature = 9},
          SearchRules{.strategy = Strategy::beam, .width = 3},
          SearchRules{.strategy = Strategy::contrastive, .width = 2, .top_k = 2, .penalty_alpha = 0.6F}}) {
      SCOPED_TRACE(fmt::format("encoder {}, strategy {}", spec.encoder.has_value(), static_cast<int>(rules.strategy)));
      settings_.rules = rules;
      settings_.returned = rules.strategy == Strategy::contrastive ? 1 : 2;
      for (const TokenIds& end_tokens : {TokenIds{1}, TokenIds()}) {
        settings_.end_tokens = end_tokens;
        load(spec, DType::bf16, /*searches=*/1, /*chunk=*/kLongestPrompt, /*spare_pages=*/0);
        const Answers alone = generate(/*shares=*/false);
        ASSERT_EQ(alone.size(), examples_.size());
        int64_t preemptions = 0;
        for (const auto& [searches, chunk, spare_pages] : {std::tuple{7, 200, 500}, {7, 13, 12}, {4, 1, 5}}) {
          load(spec, DType::bf16, searches, chunk, spare_pages);
          EXPECT_TRUE(generate() == alone) << searches << " searches, " << spare_pages << " pages";
          preemptions += counts().preemptions;
        }
        // Where rows end depends on rounding, so only those that run to their limit are sure to outgrow the cache.
        EXPECT_TRUE(preemptions > 0 || !end_tokens.empty());
      }
    }
  }
}

TEST_P(Generating, PrefillsACommonBeginningOnceUntilTheWeightsChange) {
  settings_.rules = {.width = 3, .do_sample = true};
  settings_.returned = 3;
  examples_.resize(3);
  load(tiny_llama(), DType::f32, /*searches=*/9, /*chunk=*/50, /*spare_pages=*/500);
  // Each prompt's last token is its first input, and the two later ones share two pages with the first.
  constexpr int64_t kOnce = 89 + 82 + 75 - 2 * (2 * kPageSlots);
  const Answers first = generate();
  EXPECT_EQ(counts().prefilled_tokens, kOnce);
  EXPECT_TRUE(generate() == first);
  EXPECT_EQ(counts().prefilled_tokens, kOnce);
  engine_.value().change_weights([] {});
  EXPECT_TRUE(generate() == first);
  EXPECT_EQ(counts().prefilled_tokens, 2 * kOnce);
}

INSTANTIATE_TEST_SUITE_P(On, Generating, testing::Values("cpu", "lagging", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace partita
