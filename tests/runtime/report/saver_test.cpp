#include "io/files.h"
#include "tests/runtime/report/saving.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST_F(Saving, KeepsTheStateOfItsStepWhileTrainingGoesOn) {
  on_ranks(3, [&](World& world) {
    int64_t step = 5;
    OutputFolder folder = begin(world);
    CheckpointSaver saver = saver_of(world, folder, step);
    saver.save(5, {{"loss", 0.1}}, /*weights_only=*/false, {});
    for (++step; world.minimum(ShardedCheckpoint::exists_in(saver.folder_of(5)) ? 1 : 0) == 0; ++step) saver.poll();
  });
  const ShardedCheckpoint checkpoint(output / "checkpoint-5");
  expect_sample(checkpoint, table, 5);
  EXPECT_EQ(checkpoint.progress().at("loss"), 0.1);
}

TEST_F(Saving, StreamsIfAnyRankHasNoRoomForACopy) {
  on_ranks(3, [&](World& world) {
    const int64_t step = 5;
    SavedState state = sample_state(table, world.placement(), step);
    const int64_t copy = 3 * state.bytes_of_a_part();
    state.spare_bytes = [&] { return copy - (world.placement().rank == 1 ? 1 : 0); };
    OutputFolder folder = begin(world);
    // A copy would be read whole before any file is begun.
    const fs::path file =
        output / "partial-checkpoint-5" / Shard::file_name(StatePart::weights, world.placement().rank);
    state.read = [&, read = state.read](StatePart part, const RowRun& run, float* host) {
      EXPECT_TRUE(fs::exists(file));
      read(part, run, host);
    };
    CheckpointSaver saver(world, folder, {model, {}, 304}, state, {});
    saver.save(step, {}, /*weights_only=*/false, {});
    saver.finish();
  });
  expect_sample(ShardedCheckpoint(output / "checkpoint-5"), table, 5);
}

TEST_F(Saving, LeavesOutTheOptimizerOnRequest) {
  const auto world = make_solo_world();
  const int64_t step = 5;
  OutputFolder folder = begin(*world);
  CheckpointSaver saver = saver_of(*world, folder, step);
  saver.save(step, {}, /*weights_only=*/true, {});
  saver.finish();
  EXPECT_EQ(names_in(saver.folder_of(step)), (Names{"config.json", Manifest::kFileName, "weights-00000.state"}));
  const ShardedCheckpoint checkpoint(saver.folder_of(step));
  EXPECT_TRUE(checkpoint.has(StatePart::weights));
  EXPECT_FALSE(checkpoint.has(StatePart::first_moment));
  expect_refusal([&] { checkpoint.reader(StatePart::second_moment); }, {"no optimizer state"});
}

TEST_F(Saving, KeepsTheBestAndTheLatest) {
  save({8, 9, 10, 11}, 2, 3, 8);
  EXPECT_EQ(names_in(output), (Names{"checkpoint-8", "checkpoint-10", "checkpoint-11"}));
  EXPECT_EQ(latest_checkpoint_in(output), output / "checkpoint-11");
  save({12}, 1, 1, 10);
  EXPECT_EQ(names_in(output), (Names{"checkpoint-10", "checkpoint-12"}));
  // What the run was rewound from is the oldest, whatever its step.
  save({11}, 1, 2, {}, /*from=*/10);
  EXPECT_EQ(names_in(output), (Names{"checkpoint-10", "checkpoint-11"}));
  save({12}, 1, 0);
  EXPECT_EQ(names_in(output).size(), 3);
}

TEST_F(Saving, DeletesNothingThatIsNotItsOwn) {
  EXPECT_EQ(latest_checkpoint_in(output), std::nullopt);
  save({1});
  for (const char* name : {"checkpoint-01", "checkpoint-1-kept"}) fs::copy(output / "checkpoint-1", output / name);
  for (const char* name : {"checkpoint-3", "checkpoint-9"}) fs::copy(model, output / name);
  save({2, 3}, 1, 1);
  EXPECT_EQ(names_in(output),
            (Names{"checkpoint-01", "checkpoint-1-kept", "checkpoint-3", "checkpoint-3.other", "checkpoint-9"}));
  EXPECT_EQ(latest_checkpoint_in(output), output / "checkpoint-3");
}

TEST_F(Saving, OutlivesTheCheckpointThatItStartedFrom) {
  write_file_atomically(model / "tokenizer.json", "{}");
  save({1});
  model = output / "checkpoint-1";
  save({2, 3}, 1, 1);
  EXPECT_EQ(names_in(output), Names{"checkpoint-3"});
  EXPECT_EQ(read_file(output / "checkpoint-3/tokenizer.json"), "{}");
}

TEST_F(Saving, FailsOnAllRanksIfOneCannotWrite) {
  save({1}, 3);
  on_ranks(3, [&](World& world) {
    const int64_t step = 2;
    SavedState state = sample_state(table, world.placement(), step);
    if (world.placement().rank == 1) {
      state.read = [&](auto...) { fs::create_directory(output / "partial-checkpoint-2/first_moment-00001.state"); };
    }
    OutputFolder folder = begin(world);
    CheckpointSaver saver(world, folder, {model, {}, 304}, state, 1);
    saver.save(step, {}, /*weights_only=*/false, {});
    EXPECT_THAT([&] { saver.finish(); }, ThrowsMessage<Error>(HasSubstr("first_moment-00001.state: Is a directory")));
  });
  EXPECT_EQ(names_in(output), Names{"checkpoint-1"});
}

TEST_F(Saving, CommitsNothingWithRowsMissing) {
  const auto world = make_solo_world();
  const int64_t step = 1;
  OutputFolder folder = begin(*world);
  CheckpointSaver saver(*world, folder, {model, {}, 304}, sample_state(table, {0, 2}, step), {});
  saver.save(step, {}, /*weights_only=*/false, {});
  EXPECT_THAT([&] { saver.finish(); }, ThrowsMessage<Error>(HasSubstr("each row of")));
  EXPECT_EQ(latest_checkpoint_in(output), std::nullopt);
}

}  // namespace
}  // namespace partita
