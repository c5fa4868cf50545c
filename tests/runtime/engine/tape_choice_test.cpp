#include "runtime/engine/tape_choice.h"

#include <gmock/gmock.h>

#include "tests/support/tiny_models.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kBlocks = 12;
constexpr int64_t kPlenty = int64_t{1} << 50;

class TapeChoice : public testing::Test {
 protected:
  TapeChooser chooser(int64_t longest, const TrainingSettings& settings = {}, bool is_for_gpu = true) const {
    return {model_, DType::bf16, {.sequences = 64, .target_tokens = 40'000, .longest = longest}, settings, is_for_gpu};
  }
  // The plan for memory that `plan` would just fill.
  static TapePlan in_room_of(const TapeChooser& tapes, const TapePlan& plan, int64_t host = kPlenty) {
    return tapes.within({tapes.bytes_of(plan).device, host});
  }

  const Model model_{spec_of(
      {{"model_type", "llama"}, {"hidden_size", 512}, {"num_attention_heads", 4}, {"num_hidden_layers", kBlocks}})};
};

TEST_F(TapeChoice, RecomputesOnlyAsManyBlocksAsMemoryDemands) {
  const TapeChooser tapes = chooser(1000);
  for (const int blocks : {0, 1, 5, kBlocks}) EXPECT_EQ(in_room_of(tapes, {blocks}), TapePlan{blocks});
  EXPECT_EQ(tapes.within({tapes.bytes_of({5}).device - 1}), TapePlan{6});
  EXPECT_THAT(tapes.explain({5}), ElementsAre(HasSubstr("gradient_checkpointing is on for 5 of the 12 blocks")));
}

TEST_F(TapeChoice, RepeatsTheAttentionOfShortRowsAndOffloadsThatOfLongOnes) {
  EXPECT_EQ(in_room_of(chooser(1000), {kBlocks, 4}), (TapePlan{kBlocks, 4}));
  EXPECT_EQ(in_room_of(chooser(1000), {kBlocks, kBlocks, 3}), (TapePlan{kBlocks, kBlocks, 3}));
  const TapeChooser tapes = chooser(40'000);
  const TapePlan offloading{kBlocks, 0, 5};
  EXPECT_EQ(in_room_of(tapes, offloading), offloading);
  const int64_t host = tapes.bytes_of(offloading).host - 1;
  const TapePlan cramped = in_room_of(tapes, offloading, host);
  EXPECT_GT(cramped.repeated_attentions, 0);
  EXPECT_LE(tapes.bytes_of(cramped).host, host);
  EXPECT_EQ(in_room_of(chooser(40'000, {}, /*is_for_gpu=*/false), offloading).offloaded_blocks, 0);
}

TEST_F(TapeChoice, FollowsAJobThatStatesIt) {
  EXPECT_EQ(chooser(1000, {.recomputes = false}).within({}), TapePlan());
  const TapeChooser tapes = chooser(1000, {.recomputes = true});
  EXPECT_EQ(tapes.with_logits(tapes.within({kPlenty}), kPlenty), TapePlan{kBlocks});
  EXPECT_THAT(tapes.explain({kBlocks}), IsEmpty());
}

}  // namespace
}  // namespace partita
