#include "runtime/report/run_history.h"

#include <gtest/gtest.h>

namespace partita {
namespace {

RunHistory checkpoint_at(const RunHistory& run, int64_t step) { return RunHistory::of({{"history", run.up_to(step)}}); }

RunHistory new_run(const std::string& job) { return RunHistory().continued_by(job); }

TEST(RunHistory, IncludesItsOwnCheckpointsAndNoOtherRuns) {
  const RunHistory run = new_run("a");
  EXPECT_TRUE(run.includes(checkpoint_at(run, 10)));
  EXPECT_FALSE(run.includes(checkpoint_at(new_run("b"), 10)));
  EXPECT_EQ(run.last_shared_step(checkpoint_at(run, 10)), 10);
  EXPECT_EQ(run.last_shared_step(new_run("b")), -1);
}

TEST(RunHistory, DisownsTheStepsThatItWasRewoundFrom) {
  const RunHistory first = new_run("a");
  const RunHistory rewound = checkpoint_at(first, 10).continued_by("b");
  EXPECT_EQ(rewound.last_job(), "b");
  EXPECT_TRUE(rewound.includes(checkpoint_at(first, 10)));
  EXPECT_FALSE(rewound.includes(checkpoint_at(first, 11)));
  EXPECT_TRUE(rewound.includes(checkpoint_at(rewound, 11)));
  EXPECT_EQ(rewound.last_shared_step(checkpoint_at(first, 20)), 10);

  const RunHistory sibling = checkpoint_at(first, 10).continued_by("c");
  EXPECT_FALSE(rewound.includes(checkpoint_at(sibling, 11)));
  EXPECT_EQ(rewound.last_shared_step(sibling), 10);
}

TEST(RunHistory, IncludesACheckpointOfItsContinuation) {
  const RunHistory run = new_run("a");
  EXPECT_TRUE(run.includes(checkpoint_at(checkpoint_at(run, 10).leaving("old").continued_by("b"), 20)));
}

TEST(RunHistory, RemembersEachFolderThatItLeft) {
  const RunHistory second = checkpoint_at(new_run("a"), 10).leaving("one").continued_by("b");
  const RunHistory third = checkpoint_at(second, 20).leaving("two").continued_by("c");
  EXPECT_EQ(third.up_to(25), Json::parse(R"([{"job": "a", "last_step": 10, "folder": "one"},
                                             {"job": "b", "last_step": 20, "folder": "two"},
                                             {"job": "c", "last_step": 25}])"));
}

TEST(RunHistory, KnowsACheckpointWithoutAHistoryByItsFolder) {
  const RunHistory unnamed = RunHistory::of({{"step", 10}});
  const RunHistory run = unnamed.leaving("old").continued_by("a");
  EXPECT_TRUE(run.includes(unnamed, "old"));
  EXPECT_FALSE(run.includes(unnamed));
  EXPECT_FALSE(run.includes(RunHistory::of({{"step", 11}}), "old"));
}

TEST(RunHistory, RefusesWhatItDidNotWrite) {
  for (const char* text : {"[]", "{}", R"([{"last_step": 1}])"}) {
    EXPECT_THROW(RunHistory{Json::parse(text)}, Json::exception) << text;
  }
}

}  // namespace
}  // namespace partita
