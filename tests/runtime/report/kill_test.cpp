// A kill leaves the files as they are at that moment. These tests take the place of the C library's calls that change
// or sync a folder, copy the folder before each one, and check every copy.
#include <dlfcn.h>

#include <utility>

#include "io/checkpoint/export.h"
#include "io/files.h"
#include "tests/runtime/report/saving.h"

namespace {

std::function<void()> before_change;

template <typename... Args>
int pass_on(const char* name, Args... args) {
  if (before_change) {
    auto watcher = std::exchange(before_change, nullptr);
    watcher();
    before_change = std::move(watcher);
  }
  return reinterpret_cast<int (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

extern "C" {
int rename(const char* from, const char* to) noexcept { return pass_on("rename", from, to); }
int remove(const char* path) noexcept { return pass_on("remove", path); }
int unlinkat(int folder, const char* name, int flags) noexcept { return pass_on("unlinkat", folder, name, flags); }
int fsync(int file) { return pass_on("fsync", file); }
}

namespace partita {
namespace {

namespace fs = std::filesystem;

class Killed : public Saving {
 protected:
  Killed() { table.parameters.resize(4); }

  // Runs `action`, and then `check` with `output` as each moment had it.
  void at_every_moment(const std::function<void()>& action, const std::function<void()>& check) {
    std::vector<fs::path> moments;
    const auto record = [&] {
      moments.push_back(root / fmt::format("moment-{}", moments.size()));
      fs::copy(output, moments.back(), fs::copy_options::recursive);
    };
    before_change = record;
    action();
    before_change = nullptr;
    record();
    for (const fs::path& moment : moments) {
      SCOPED_TRACE(moment);
      output = moment;
      check();
    }
  }
};

TEST_F(Killed, WhileSavingReplacingOrRotating) {
  save({1, 2}, 2);
  int64_t reached = 2;
  Names seen;
  at_every_moment(
      [&] {
        save({2, 3}, 1, 1);
      },
      [&] {
        seen.merge(names_in(output));
        const ShardedCheckpoint latest(latest_checkpoint_in(output).value_or(""));
        EXPECT_GE(latest.progress().at("step"), reached);
        reached = latest.progress().at("step");
        for (const auto& [step, folder] : CheckpointFolders(output).list()) {
          expect_sample(ShardedCheckpoint(folder), table, step);
          EXPECT_TRUE(fs::exists(folder / "config.json"));
        }
        save({4}, 1, 2);
        EXPECT_EQ(names_in(output), (Names{fmt::format("checkpoint-{}", reached), "checkpoint-4"}));
      });
  EXPECT_EQ(reached, 3);
  EXPECT_THAT(seen, testing::IsSupersetOf({"partial-checkpoint-3", "replaced-checkpoint-2", "deleted-checkpoint-1"}));
}

TEST_F(Killed, WhileExportingOverAModel) {
  save({1, 2});
  const ShardedCheckpoint before(output / "checkpoint-1");
  const ShardedCheckpoint after(output / "checkpoint-2");
  for (const auto& sizes : {std::pair{5000, 5000}, {5000, 300}, {300, 300}, {300, 5000}}) {
    output = root / "exported";
    export_model(ModelToExport::of(before), output, DType::f32, {}, sizes.first);
    int64_t reached = 1;
    at_every_moment([&] { export_model(ModelToExport::of(after), output, DType::f32, {}, sizes.second); },
                    [&] {
                      if (!holds_sample(output, table, reached, DType::f32)) ++reached;
                      EXPECT_TRUE(holds_sample(output, table, reached, DType::f32));
                      export_model(ModelToExport::of(after), output, DType::f32);
                      EXPECT_EQ(names_in(output), (Names{"config.json", "model.safetensors"}));
                      fs::remove_all(output);
                    });
    EXPECT_EQ(reached, 2);
  }
}

TEST_F(Killed, WhileExportingOverAnotherModel) {
  write_file_atomically(model / "spiece.model", "old");
  save({1});
  fs::remove(model / "spiece.model");
  write_file_atomically(model / "vocab.json", "new");
  save({2});
  const ShardedCheckpoint before(output / "checkpoint-1");
  const ShardedCheckpoint after(output / "checkpoint-2");
  output = root / "exported";
  export_model(ModelToExport::of(before), output, DType::f32, {}, 300);
  const auto whole_model = [&] {
    const bool is_new = fs::exists(output / "vocab.json");
    EXPECT_NE(fs::exists(output / "spiece.model"), is_new);
    EXPECT_TRUE(holds_sample(output, table, is_new ? 2 : 1, DType::f32));
    return is_new ? 2 : 1;
  };
  std::set<int> opened;
  at_every_moment([&] { export_model(ModelToExport::of(after), output, DType::f32, {}, 300); },
                  [&] {
                    opened.insert(fs::exists(output / "config.json") ? whole_model() : 0);
                    finish_export(output);
                    EXPECT_TRUE(fs::exists(output / "config.json"));
                    whole_model();
                  });
  EXPECT_EQ(opened, (std::set{0, 1, 2}));
}

TEST_F(Killed, WhileOverwritingAnotherRun) {
  save({2, 4});
  write_file_atomically(output / kLogFile, "{\"step\":1}\n{\"step\":4}\n");
  write_file_atomically(output / kMetricsFile, "{}");
  const std::string old_job = history_of_checkpoint(output / "checkpoint-4").value().last_job();
  overwrites = true;
  bool is_replaced = false;
  at_every_moment([&] { save({2}); },
                  [&] {
                    const RunHistory latest = history_of_checkpoint(latest_checkpoint_in(output).value()).value();
                    EXPECT_TRUE(latest.last_job() != old_job || !is_replaced);
                    is_replaced = latest.last_job() != old_job;
                    EXPECT_EQ(latest.stretches().back().last_step, is_replaced ? 2 : 4);
                    EXPECT_EQ(log_up_to(output, latest).size(), is_replaced ? 0 : 2);
                    EXPECT_TRUE(JobRecord::read(output).value().id == old_job || !fs::exists(output / kMetricsFile));
                    overwrites = false;
                    save({5});
                    Names names{"checkpoint-2", "checkpoint-5"};
                    if (!is_replaced) names.insert("checkpoint-4");
                    EXPECT_EQ(names_in(output), names);
                  });
  EXPECT_TRUE(is_replaced);
}

}  // namespace
}  // namespace partita
