#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>

#include "io/files.h"
#include "launcher/command_line.h"
#include "launcher/ranks/launch.h"
#include "launcher/ranks/remote_environment.h"
#include "launcher/ranks/withheld_secrets.h"
#include "runtime/job/slots.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::Pair;

class Hosts : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directory(folder_); }
  void TearDown() override {
    unsetenv("DS_ENV_FILE");
    std::filesystem::remove_all(folder_);
  }

  // In include's form.
  std::string chosen(const std::string& keys, const std::string& hostfile = "a slots=4\nb slots=2\nc slots=4\n") const {
    Json job = Json::parse(keys);
    job["hostfile"] = write("hostfile", hostfile);
    std::vector<std::string> hosts;
    for (const Host& host : choose_hosts(job_of(job.dump()))) {
      hosts.push_back(fmt::format("{}:{}", host.name, fmt::join(host.slots, ",")));
    }
    return fmt::format("{}", fmt::join(hosts, "@"));
  }

  std::map<std::string, std::string> environment_with(const std::string& file) const {
    setenv("DS_ENV_FILE", write("variables", file).c_str(), /*overwrite=*/1);
    return remote_environment();
  }

 private:
  std::string write(const std::string& name, const std::string& text) const {
    write_file_atomically(folder_ / name, text);
    return folder_ / name;
  }

  std::filesystem::path folder_ = std::filesystem::temp_directory_path() / fmt::format("partita-hosts-{}", getpid());
};

TEST_F(Hosts, FollowDeepSpeedsFlags) {
  EXPECT_EQ(chosen("{}"), "a:0,1,2,3@b:0,1@c:0,1,2,3");
  EXPECT_EQ(chosen(R"({"include": "C:3,1@b", "exclude": ""})"), "b:0,1@c:1,3");
  EXPECT_EQ(chosen(R"({"include": "a:0@a:2"})"), "a:0,2");
  EXPECT_EQ(chosen(R"({"exclude": "a@b:0,1@c:0"})"), "c:1,2,3");
  EXPECT_EQ(chosen(R"({"num_nodes": 2, "num_gpus": 1})"), "a:0@b:0");
  EXPECT_TRUE(choose_hosts(job_of(R"({"hostfile": "/dev/null", "num_nodes": 1})")).empty());
}

TEST_F(Hosts, RefuseFlagsThatTheHostfileCannotMeet) {
  expect_refusal([&] { chosen(R"({"include": "d"})"); }, {"hostfile has no host \"d\""});
  expect_refusal([&] { chosen(R"({"exclude": "b:2"})"); }, {"b:2", "0 to 1"});
  expect_refusal([&] { chosen(R"({"include": "a:0-2"})"); }, {"a:0-2", "worker-1:0,2"});
  expect_refusal([&] { chosen(R"({"exclude": "a@b@c"})"); }, {"no slot"});
  expect_refusal([&] { chosen(R"({"include": "a", "exclude": "b"})"); }, {"keep one"});
  expect_refusal([&] { chosen(R"({"include": "a", "num_nodes": 1})"); }, {"num_nodes", "include is set too"});
  expect_refusal([&] { chosen(R"({"num_nodes": 4})"); }, {"num_nodes is 4", "only 3"});
}

TEST_F(Hosts, ComeFromFilesAsPeopleSaveThem) {
  EXPECT_EQ(chosen("{}", "\xEF\xBB\xBF# rack\r\n\r\n  me@a.lab\tSlots = 2 # new\r\nb slots=0\r\nc slots=1 max_slots=8"),
            "me@a.lab:0,1@c:0");
}

TEST_F(Hosts, RefuseALineByItsNumber) {
  for (const char* line : {"b", "b 4", "b:22 slots=4", "-v slots=4", "b; slots=4", "b slots=many", "b slots=-1"}) {
    expect_refusal([&] { chosen("{}", fmt::format("a slots=1\n{}\n", line)); }, {"hostfile: line 2", line});
  }
  expect_refusal([&] { chosen("{}", "a slots=1\n\nA slots=2"); }, {"line 3", "line 1"});
  expect_refusal([&] { chosen("{}", "# none\n"); }, {"names no host"});
}

TEST_F(Hosts, GiveEachRankTheGpuOfItsSlot) {
  const auto gpu_of = [](const std::string& job, int slot) {
    return read_given_slot(
               job_of(job).ranks, [] { return GpuCount{4}; }, slot)
        .gpu_of(/*local_rank=*/1);
  };
  EXPECT_EQ(gpu_of(R"({"include": "a:0,3"})", 3), 3);
  EXPECT_EQ(gpu_of("{}", 6), 2);
  EXPECT_EQ(gpu_of(R"({"device": "cpu"})", 3), std::nullopt);
  expect_refusal([&] { gpu_of(R"({"include": "a:6"})", 6); }, {"slot 6", "0 to 3"});
}

TEST_F(Hosts, PassLauncherArgsOnAsWords) {
  const auto options = [](const std::string& text) {
    const Job job({parse_command_line({"train", "--launcher_args", text}).flags});
    return prepare_launch(job, {{"localhost", {0, 1}}}).options;
  };
  EXPECT_THAT(options(R"(--mca a "b c" -x 'D=$(e)' f\ *)"), ElementsAre("--mca", "a", "b c", "-x", "D=$(e)", "f *"));
  expect_refusal([&] { options("-x 'a"); }, {"launcher_args", "not closed"});
}

TEST_F(Hosts, TakeLauncherFlagsBeforeTheCommand) {
  const CommandLine line =
      parse_command_line({"-H", "hosts", "--no_ssh_check", "-i", "a", "--bind_cores_to_rank", "train"});
  EXPECT_THAT(line.words, ElementsAre("train"));
  EXPECT_EQ(line.flags.values(),
            Json::parse(R"({"hostfile": "hosts", "no_ssh_check": true, "include": "a", "bind_cores_to_rank": true})"));
}

TEST_F(Hosts, GetTheVariablesThatTheyNeed) {
  for (const char* name : {"NCCL_OF_TEST", "PRIVATE_TO_TEST"}) setenv(name, "here", /*overwrite=*/1);
  const auto variables =
      environment_with("# ours\r\nexport A=\"x=1 $NCCL_OF_TEST\"\r\n\r\nB = ${A}:$(y) # why\r\nC='$A'\r\n");
  EXPECT_THAT(variables, Contains(Pair("NCCL_OF_TEST", "here")));
  EXPECT_FALSE(variables.contains("PRIVATE_TO_TEST"));
  EXPECT_THAT(variables, Contains(Pair("B", "x=1 here:$(y)")));
  EXPECT_THAT(variables, Contains(Pair("C", "$A")));
  EXPECT_THAT([&] { environment_with("A=1\nHF_TOKEN hf_secret\n"); },
              testing::ThrowsMessage<InputError>(
                  testing::AllOf(testing::HasSubstr("line 2"), testing::Not(testing::HasSubstr("hf_secret")))));
}

TEST(Secrets, AreToldFromOtherVariables) {
  EXPECT_THAT(secret_variables({{"HF_TOKEN", "abcdefgh"},
                                {"HEADER", "Bearer abcdefgh"},
                                {"GITHUB_TOKEN", "0123456789"},
                                {"https_proxy", "http://me:pw@proxy:3128"},
                                {"ALL_PROXY", "me:pw@proxy:3128"},
                                {"http_proxy", "http://proxy:3128"},
                                {"PATH", "/opt/secret:/usr/bin"},
                                {"HF_TOKEN_PATH", "/home/me/token"},
                                {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "true"},
                                {"NCCL_IB_PKEY", "0x8001"}}),
              ElementsAre("ALL_PROXY", "GITHUB_TOKEN", "HEADER", "HF_TOKEN", "https_proxy"));
}

TEST(Secrets, AreTakenOutOfArgumentsOrRefused) {
  const std::vector<std::string> plain =
      without_tokens({"--token", "a", "--hub-token=b", "--use_auth_token", "False", "--prompt", "password:c"});
  EXPECT_THAT(
      plain, ElementsAre("--token", "true", "--hub-token=true", "--use_auth_token", "False", "--prompt", "password:c"));
  refuse_secret_arguments(plain, {"-x", "PATH"});
  expect_refusal([] { refuse_secret_arguments({"script.py", "--api_key", "a"}, {}); }, {"--api_key holds a secret"});
  expect_refusal(
      [] {
        refuse_secret_arguments({"--deepspeed", R"({"comet": {"api_key": "a"}})"}, {});
      },
      {"--deepspeed"});
  setenv("TEST_PASSWORD", "a", /*overwrite=*/1);
  expect_refusal([] { refuse_secret_arguments({}, {"-x", "TEST_PASSWORD"}); }, {"launcher_args", "TEST_PASSWORD"});
}

}  // namespace
}  // namespace partita
