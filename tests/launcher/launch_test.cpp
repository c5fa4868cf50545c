#include "launcher/command_line.h"
#include "runtime/job/slots.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

using testing::ElementsAre;

Slots slots(const std::string& job, int gpus) {
  return read_slots(job_of(job).ranks, [gpus] { return GpuCount{gpus, "no driver"}; });
}

TEST(Slots, DefaultToEveryGpuOrOneCpuRank) {
  EXPECT_EQ(slots("{}", 4).ranks, 4);
  EXPECT_EQ(slots("{}", 4).gpu_of(2), 2);
  EXPECT_EQ(slots("{}", 0).ranks, 1);
  EXPECT_EQ(slots(R"({"device": "CPU"})", 4).gpu_of(0), std::nullopt);
  EXPECT_EQ(slots(R"({"num_gpus": 3})", 0).ranks, 3);
  EXPECT_EQ(slots(R"({"num_ranks": 3})", 2).gpu_of(2), 0);
}

TEST(Slots, FollowIncludeAndExclude) {
  EXPECT_THAT(slots(R"({"include": "localhost:1"})", 4).gpus, ElementsAre(1));
  EXPECT_EQ(slots(R"({"include": "localhost:1"})", 4).ranks, 1);
  EXPECT_THAT(slots(R"({"include": "localhost:3,0"})", 4).gpus, ElementsAre(0, 3));
  EXPECT_THAT(slots(R"({"exclude": "localhost:1,2"})", 4).gpus, ElementsAre(0, 3));
  EXPECT_EQ(slots(R"({"include": "localhost:0,1"})", 0).ranks, 2);
}

TEST(Slots, RefuseWhatTheHostLacks) {
  expect_refusal([] { slots(R"({"include": "localhost:4"})", 4); }, {"localhost:4", "0 to 3"});
  expect_refusal([] { slots(R"({"exclude": "localhost"})", 4); }, {"no slot"});
  expect_refusal([] { slots(R"({"include": "localhost:1", "num_gpus": 2})", 4); }, {"num_gpus", "include"});
  expect_refusal([] { slots(R"({"device": "cuda"})", 0); }, {"no driver"});
  expect_refusal([] { slots(R"({"num_ranks": 0})", 0); }, {"num_ranks is 0"});
}

TEST(CommandLine, TakesFlagsAsTransformersDoes) {
  const CommandLine line =
      parse_command_line({"evaluate", "--bf16", "job.yaml", "--max-new-tokens=5", "--predict_with_generate", "False",
                          "--no_disable_tqdm", "--source_prefix", "a: b ", "--eos_token_id", "1", "2", "--do_eval"});
  EXPECT_THAT(line.words, ElementsAre("evaluate", "job.yaml"));
  EXPECT_EQ(line.flags.get<bool>("bf16"), true);
  EXPECT_EQ(line.flags.integer("max_new_tokens", 1), 5);
  EXPECT_EQ(line.flags.get<bool>("predict_with_generate"), false);
  EXPECT_EQ(line.flags.get<bool>("disable_tqdm"), false);
  EXPECT_EQ(line.flags.get<std::string>("source_prefix"), "a: b ");
  EXPECT_EQ(line.flags.integers("eos_token_id", 0, 9), (std::vector<int64_t>{1, 2}));
  EXPECT_EQ(line.flags.get<bool>("do_eval"), true);
  expect_refusal([] { parse_command_line({"evaluate", "--output_dir", "--bf16"}); }, {"--output_dir needs a value"});
}

TEST(CommandLine, ResumesFromAPathOrBare) {
  const CommandLine line = parse_command_line({"train", "--resume_from_checkpoint", "out/checkpoint-5"});
  EXPECT_EQ(line.flags.get<std::string>("resume_from_checkpoint"), "out/checkpoint-5");
  EXPECT_EQ(
      parse_command_line({"train", "--resume_from_checkpoint", "--bf16"}).flags.get<bool>("resume_from_checkpoint"),
      true);
}

}  // namespace
}  // namespace partita
