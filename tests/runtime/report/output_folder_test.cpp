#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <map>

#include "tests/runtime/report/saving.h"

// The rules of docs/output.md, "Reusing a folder" and "When old files are deleted".
namespace partita {
namespace {

namespace fs = std::filesystem;

// Tries for a folder's lock as another process would: flock tells holders apart by their descriptors.
class RivalLock {
 public:
  explicit RivalLock(const fs::path& folder)
      : descriptor_(::open(folder.c_str(), O_RDONLY)), is_held_(flock(descriptor_, LOCK_EX | LOCK_NB) == 0) {}
  ~RivalLock() { close(descriptor_); }
  RivalLock(const RivalLock&) = delete;
  RivalLock& operator=(const RivalLock&) = delete;

  bool is_held() const { return is_held_; }

 private:
  int descriptor_;
  bool is_held_;
};

class OutputRules : public Saving {
 protected:
  OutputRules() {
    table = sample_table(128, 304, 304);  // no row is grown, so an export reads back whole
    fs::create_directories(output);
  }

  OutputFolder job(OutputJob described) const { return {*world, output, std::move(described)}; }

  OutputFolder start_training(bool may_overwrite = false) const {
    OutputFolder folder = job({.command = "train", .overwrites = may_overwrite});
    folder.begin_training(std::nullopt);
    return folder;
  }

  // Returns the folder of its results.
  fs::path evaluate(const std::string& metrics = "{}") const {
    OutputFolder folder = job({.command = "evaluate"});
    fs::path place = folder.begin_results();
    folder.write_results({{"predictions.jsonl", "rows"}, {"metrics.json", metrics}});
    return place;
  }

  void save_step(OutputFolder& folder, int64_t step) const {
    CheckpointSaver saver = saver_of(*world, folder, step);
    saver.save(step, {{"step", step}, {"history", folder.history().up_to(step)}}, /*weights_only=*/true, {});
    saver.finish();
  }

  void write_log(int64_t steps) const {
    std::string text;
    for (int64_t step = 1; step <= steps; ++step) text += Json{{"step", step}, {"epoch", 1}}.dump() + "\n";
    write_file_atomically(output / "log.jsonl", text);
  }

  std::map<fs::path, std::string> all_files() const {
    std::map<fs::path, std::string> files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(output)) {
      files[entry.path()] = entry.is_regular_file() ? read_file(entry.path()) : "";
    }
    return files;
  }

  // A refused job also changes nothing.
  void expect_refused(const std::function<void()>& action, const std::string& words) const {
    const auto before = all_files();
    EXPECT_THAT(action, testing::ThrowsMessage<Refusal>(testing::HasSubstr(words)));
    EXPECT_TRUE(all_files() == before) << words;
  }

  std::unique_ptr<World> world = make_solo_world();
};

TEST_F(OutputRules, EarlierResultsWaitAsideUntilTheNewOnesAreWhole) {
  write_file_atomically(output / "notes.txt", "mine");
  EXPECT_EQ(evaluate(R"({"first": 1})"), output);
  OutputFolder next = job({.command = "evaluate"});
  EXPECT_EQ(next.begin_results(), output);
  EXPECT_EQ(names_in(output), (Names{"notes.txt", "replaced-results"}));
  EXPECT_EQ(read_file(output / "replaced-results/metrics.json"), R"({"first": 1})");

  next.write_results({{"metrics.json", "{}"}});
  EXPECT_EQ(names_in(output), (Names{"notes.txt", "metrics.json"}));
  EXPECT_EQ(JobRecord::read(output).value().files, std::vector<std::string>{"metrics.json"});
}

TEST_F(OutputRules, JobsThatNeverFinishLoseNoResults) {
  evaluate(R"({"first": 1})");
  job({.command = "evaluate"}).begin_results();
  start_training();
  write_log(2);
  start_training();
  EXPECT_EQ(names_in(output), Names{"replaced-results"});
  EXPECT_EQ(read_file(output / "replaced-results/metrics.json"), R"({"first": 1})");
}

TEST_F(OutputRules, TrainingReplacesAnEvaluationAtItsFirstCheckpoint) {
  evaluate();
  OutputFolder folder = start_training();
  EXPECT_EQ(names_in(output), Names{"replaced-results"});
  save_step(folder, 1);
  EXPECT_EQ(names_in(output), Names{"checkpoint-1"});
}

TEST_F(OutputRules, AModelIsEvaluatedBesideButNotTrainedOver) {
  for (const char* name : {"model.safetensors", "pytorch_model.bin", "config.json"}) {
    write_file_atomically(output / name, "{}");
    EXPECT_EQ(evaluate(), output);
    expect_refused([&] { start_training(); }, name);
    fs::remove(output / name);
  }
}

TEST_F(OutputRules, ARunIsEvaluatedInASubfolderAndNotTrainedOver) {
  save({2});
  EXPECT_EQ(evaluate(), output / "evaluate");
  EXPECT_EQ(names_in(output), (Names{"checkpoint-2", "evaluate"}));
  expect_refused([&] { start_training(); }, "--resume_from_checkpoint");
  fs::remove(output / "partita_job.json");
  expect_refused([&] { start_training(); }, "checkpoint-2");
}

TEST_F(OutputRules, ARunThatSavedNothingIsStartedAfresh) {
  start_training();
  write_log(2);
  EXPECT_EQ(evaluate(), output / "evaluate");
  start_training();
  EXPECT_EQ(names_in(output), (Names{"evaluate", "replaced-results"}));
}

TEST_F(OutputRules, AJobThatTrainsKeepsItsOwnEvaluations) {
  OutputFolder folder = start_training();
  EXPECT_EQ(folder.begin_results(), output);
  folder.write_results({{"metrics.json", "{}"}});
  EXPECT_EQ(names_in(output), Names{"metrics.json"});
}

TEST_F(OutputRules, BenchDisplacesNoOtherCommandsResults) {
  const auto bench = [&] {
    OutputFolder folder = job({.command = "bench", .only_result = "bench.json"});
    fs::path place = folder.begin_results();
    folder.write_results({{"bench.json", "{}"}});
    return place;
  };
  EXPECT_EQ(bench(), output);
  EXPECT_EQ(bench(), output);
  evaluate();
  EXPECT_EQ(bench(), output / "bench");
  EXPECT_EQ(names_in(output), (Names{"bench", "metrics.json", "predictions.jsonl"}));
}

TEST_F(OutputRules, AnInputIsNeverReplaced) {
  for (const char* name : {"predictions.jsonl", "log.jsonl", "model.safetensors"}) {
    write_file_atomically(output / name, "data");
    OutputFolder folder = job({.command = "train", .inputs = {output / name}, .overwrites = true});
    expect_refused([&] { folder.begin_training(std::nullopt); }, "is an input");
  }
  OutputFolder folder = job({.command = "evaluate", .inputs = {output / "predictions.jsonl"}});
  expect_refused([&] { folder.begin_results(); }, "is an input");
}

TEST_F(OutputRules, OverwritingDeletesTheRunAtTheFirstCheckpointAndTheModelAtTheEnd) {
  {
    OutputFolder first = start_training();
    save_step(first, 5);
    first.write_model(ModelToExport::of(ShardedCheckpoint(output / "checkpoint-5")), DType::f32);
  }
  evaluate();
  OutputFolder second = start_training(/*may_overwrite=*/true);
  EXPECT_TRUE(fs::exists(output / "checkpoint-5"));
  EXPECT_TRUE(fs::exists(output / "evaluate/replaced-results/metrics.json"));

  save_step(second, 1);
  EXPECT_FALSE(fs::exists(output / "checkpoint-5"));
  EXPECT_FALSE(fs::exists(output / "evaluate"));
  EXPECT_TRUE(holds_sample(output, table, 5, DType::f32));
  second.write_model(ModelToExport::of(ShardedCheckpoint(output / "checkpoint-1")), DType::f32);
  EXPECT_TRUE(holds_sample(output, table, 1, DType::f32));
}

TEST_F(OutputRules, ARunSurvivesAnOverwritingJobThatSavedNothing) {
  save({2});
  write_log(3);
  start_training(/*may_overwrite=*/true);
  const ShardedCheckpoint checkpoint(latest_checkpoint_in(output).value());
  OutputFolder folder = job({.command = "train"});
  expect_refused([&] { folder.begin_training(Resumption{checkpoint, true, {"seed differs"}}); }, "seed differs");
  EXPECT_EQ(folder.begin_training(Resumption{checkpoint, true}).size(), 2) << "the log, up to the checkpoint's step";
  EXPECT_TRUE(folder.resumes_in_place());
}

TEST_F(OutputRules, ARewoundRunPassesOverItsAbandonedCheckpoints) {
  save({2, 4, 6});
  OutputFolder folder = begin(*world, /*from=*/2);
  save_step(folder, 3);
  EXPECT_EQ(latest_checkpoint_in(output), output / "checkpoint-3");
  EXPECT_EQ(folder.checkpoint_of(2), output / "checkpoint-2");
  EXPECT_EQ(folder.checkpoint_of(4), std::nullopt);
}

TEST_F(OutputRules, ACheckpointThatIsNoLongerTheLatestIsNotResumedAsSuch) {
  save({2, 4});
  const ShardedCheckpoint older(output / "checkpoint-2");
  expect_refused([&] { job({.command = "train"}).begin_training(Resumption{older, true}); }, "no longer the latest");
}

TEST_F(OutputRules, ARunFindsItsCheckpointsInAFolderThatItLeft) {
  save({2});
  const auto before = all_files();
  const ShardedCheckpoint checkpoint(output / "checkpoint-2");
  OutputFolder folder(*world, root / "elsewhere", {.command = "train"});
  folder.begin_training(Resumption{checkpoint});
  save_step(folder, 3);
  EXPECT_FALSE(folder.resumes_in_place());
  EXPECT_TRUE(fs::equivalent(folder.checkpoint_of(2).value(), checkpoint.folder()));
  EXPECT_TRUE(all_files() == before);
}

TEST_F(OutputRules, AnExportReplacesAnotherRunOnlyOnRequest) {
  save({2});
  OutputFolder other(*world, root / "other", {.command = "train"});
  other.begin_training(std::nullopt);
  save_step(other, 7);
  const auto export_from = [&](const fs::path& source, bool may_overwrite) {
    OutputFolder folder = job({.command = "export", .overwrites = may_overwrite});
    folder.begin_export(history_of_checkpoint(source), source);
    folder.write_model(ModelToExport::of(ShardedCheckpoint(source)), DType::f32);
  };
  export_from(output / "checkpoint-2", false);
  EXPECT_TRUE(holds_sample(output, table, 2, DType::f32));
  expect_refused([&] { export_from(root / "other/checkpoint-7", false); }, "holds another training run");
  export_from(root / "other/checkpoint-7", true);
  EXPECT_TRUE(holds_sample(output, table, 7, DType::f32));
  EXPECT_FALSE(fs::exists(output / "checkpoint-2"));
}

TEST_F(OutputRules, ATrainerStopsWritingOnceAnotherHasTakenOver) {
  OutputFolder first = start_training();
  const OutputFolder second = start_training();
  const auto write = [&] { first.write_results({{"metrics.json", "{}"}}); };
  EXPECT_THAT(write, testing::ThrowsMessage<Error>(testing::HasSubstr("taken over")));
  EXPECT_EQ(names_in(output), Names{});
}

TEST_F(OutputRules, OnlyTrainingKeepsTheLock) {
  OutputFolder evaluation = job({.command = "evaluate"});
  evaluation.begin_results();
  EXPECT_TRUE(RivalLock(output).is_held());
  const OutputFolder training = start_training();
  EXPECT_FALSE(RivalLock(output).is_held());
}

TEST_F(OutputRules, TheLockIsSharedInAProcessUntilItsLastHolderEnds) {
  std::optional<FolderLock> first = FolderLock::take(output);
  std::optional<FolderLock> second = FolderLock::take(model / "../output");
  ASSERT_TRUE(first && second);
  first.reset();
  EXPECT_FALSE(RivalLock(output).is_held());
  second.reset();
  EXPECT_TRUE(RivalLock(output).is_held());
}

TEST_F(OutputRules, TwoProcessesNeverTrainIntoOneFolder) {
  const RivalLock rival(output);
  ASSERT_TRUE(rival.is_held());
  expect_refused([&] { start_training(/*may_overwrite=*/true); }, "another job is training");
}

}  // namespace
}  // namespace partita
