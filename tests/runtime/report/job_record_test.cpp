#include "tests/runtime/report/saving.h"

namespace partita {
namespace {

using JobRecordFile = Saving;

TEST_F(JobRecordFile, ReadsWhatItWrote) {
  const JobRecord record{.id = "b",
                         .command = "train",
                         .settings = {{"keys", {{"seed", 7}}}},
                         .files = {"metrics.json"},
                         .history = RunHistory::of({{"step", 10}}).leaving("old").continued_by("b"),
                         .launch = "launch",
                         .has_model = true,
                         .keeps_earlier_run = true};
  write_file_atomically(root / "partita_job.json", record.text());
  const JobRecord found = JobRecord::read(root).value();
  EXPECT_EQ(found.id, "b");
  EXPECT_EQ(found.command, "train");
  EXPECT_EQ(found.settings, record.settings);
  EXPECT_EQ(found.files, record.files);
  EXPECT_EQ(found.history.value().up_to(20), record.history.value().up_to(20));
  EXPECT_EQ(found.launch, "launch");
  EXPECT_TRUE(found.has_model);
  EXPECT_TRUE(found.keeps_earlier_run);
  EXPECT_FALSE(found.keeps_earlier_results);
  EXPECT_EQ(read_json_object(root / "partita_job.json")["keys"]["seed"], 7) << "docs/output.md has keys at the top";
}

TEST_F(JobRecordFile, IsAbsentIfMissingOrDamaged) {
  EXPECT_FALSE(JobRecord::read(root));
  for (const char* text : {"", "[]", "{}", R"({"id": 1, "command": "train", "folder": {"files": []}})",
                           R"({"id": "a", "command": "train", "folder": {"files": [], "history": []}})"}) {
    write_file_atomically(root / "partita_job.json", text);
    EXPECT_FALSE(JobRecord::read(root)) << text;
  }
}

}  // namespace
}  // namespace partita
