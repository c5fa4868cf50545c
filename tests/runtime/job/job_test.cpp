#include <set>

#include "runtime/job/deepspeed_config.h"
#include "runtime/job/evaluation_settings.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using enum JobFacts::Command;

Job layered(const std::string& flags, const std::string& file) {
  return Job({Settings(Json::parse(flags), "the flags"), Settings(Json::parse(file), "the file")});
}

std::vector<const Key*> all_keys() {
  const Job& job = Job::declarations();
  std::vector<const KeyGroup*> groups = job.applied_groups();
  groups.insert(groups.end(), {&job.fixed, &job.fixed_generation, &job.fixed_training, &job.fixed_dpo_and_grpo,
                               &job.guarded, &job.idle});
  std::vector<const Key*> keys;
  for (const KeyGroup* group : groups) keys.insert(keys.end(), group->keys().begin(), group->keys().end());
  return keys;
}

TEST(Declarations, GiveEachSpellingToOneKey) {
  const Job& job = Job::declarations();
  std::set<std::string_view> seen;
  for (const Key* key : all_keys()) {
    // See the next two tests.
    if (key == &job.sft.max_length || std::ranges::count(job.dpo.keys(), key) > 0 ||
        std::ranges::count(job.grpo.keys(), key) > 0)
      continue;
    for (const std::string_view spelling : key->spellings()) {
      EXPECT_TRUE(seen.insert(spelling).second) << spelling;
      EXPECT_EQ(job.find(spelling), key) << spelling;
    }
  }
}

TEST(Declarations, GiveASharedSpellingToTheMethodsOwnKey) {
  const Job& dpo = Job::declarations(kDpo);
  for (const Key* key : dpo.dpo.keys()) EXPECT_EQ(dpo.find(key->name()), key) << key->name();
  const Job& grpo = Job::declarations(kGrpo);
  for (const Key* key : grpo.grpo.keys()) EXPECT_EQ(grpo.find(key->name()), key) << key->name();
}

TEST(Declarations, GiveMaxLengthToTheRowsUnderSftAlone) {
  const Settings keys(Json{{"max_length", 9}, {"generation_max_length", 5}}, "the job");
  const Job job({keys}, kSft);
  EXPECT_EQ(job.find("max_length"), &job.sft.max_length);
  EXPECT_EQ(job.sft.max_length.value(), 9);
  EXPECT_EQ(job.generation.max_length.value(), 5);
  expect_refusal([&] { Job({keys}).generation.max_length.value(); }, {"means the same"});
}

TEST(Declarations, HaveHelpAndADefaultThatTheyWouldAccept) {
  const Job& all = Job::declarations();
  for (const KeyGroup* group : all.applied_groups()) {
    const TrainingMethod& method = group == &all.dpo ? kDpo : group == &all.grpo ? kGrpo : kPlainTraining;
    for (const Key* key : group->keys()) {
      EXPECT_FALSE(key->help().empty()) << key->name();
      const std::string usual = key->form().by_default;
      if (usual.empty()) continue;
      const Job job({Settings(Json{{std::string(key->name()), usual}}, "the default")}, method);
      EXPECT_NO_THROW(job.find(key->name())->setting()) << key->name();
    }
  }
}

TEST(Parsing, TheUppermostLayerGivesTheValueAndIsNamed) {
  const Job job = layered(R"({"num_gpus": "2", "seed": null})", R"({"num_ranks": 4, "seed": 7.0})");
  EXPECT_EQ(job.ranks.num_ranks.value(), 2);
  EXPECT_EQ(job.general.seed.value(), 7);
  expect_refusal([&] { job.ranks.num_ranks.refuse("no"); }, {R"(the flags: num_gpus is "2", but no)"});
  expect_refusal([&] { job.general.seed.stated_up_to(5); }, {"the file: seed is 7.0", "from 0 to 5"});
}

TEST(Parsing, ADefaultIsNotStated) {
  const Job job = job_of(R"({"weight_decay": 0})");
  EXPECT_TRUE(job.optimizer.weight_decay);
  EXPECT_FALSE(job.optimizer.learning_rate);
  EXPECT_EQ(job.optimizer.learning_rate.stated(), std::nullopt);
  EXPECT_EQ(job.optimizer.learning_rate.value(), 5e-5);
  expect_refusal([&] { job.data.train_file.value(); }, {"train_file is missing; pass --train_file"});
}

TEST(Parsing, TakesValuesAsFlagsAndYamlSpellThem) {
  const Job job = job_of(R"({"save_strategy": false, "eval_strategy": "EPOCH", "bf16": "Yes", "learning_rate": "3e-4",
      "early_stopping": "True", "metrics": ["BLEU,rouge"], "eos_token_id": "[1, 2]", "bind_core_list": 3,
      "resume_from_checkpoint": "true", "token": "abc", "source_prefix": "None", "stop_strings": "None"})");
  EXPECT_EQ(job.checkpoints.save_strategy.value(), "no");
  EXPECT_EQ(job.monitoring.eval_strategy.value(), "epoch");
  EXPECT_TRUE(job.model.bf16.value());
  EXPECT_EQ(job.optimizer.learning_rate.value(), 3e-4);
  EXPECT_EQ(job.generation.early_stopping.value(), "true");
  EXPECT_THAT(job.evaluation.metrics.value(), ElementsAre("bleu", "rouge"));
  EXPECT_THAT(job.generation.eos_token_id.value(), ElementsAre(1, 2));
  EXPECT_EQ(job.ranks.bind_core_list.value(), "3");
  EXPECT_TRUE(job.checkpoints.resume_from_checkpoint.value().is_on);
  EXPECT_EQ(job.checkpoints.resume_from_checkpoint.value().text, std::nullopt);
  EXPECT_EQ(job.model.token.value().text, "abc");
  EXPECT_EQ(job.data.source_prefix.value(), "None");
  EXPECT_THAT(job.generation.stop_strings.value(), ElementsAre("None"));
}

TEST(Parsing, ABadValueIsRefusedOnlyWhenItIsRead) {
  const Job job = job_of(R"({"logging_steps": -1, "top_p": 2, "max_eval_samples": "None"})");
  EXPECT_NO_THROW(read_engine_settings(job, 64));
  expect_refusal([&] { job.generation.top_p.value(); }, {"the job: top_p is 2", "from 0 to 1"});
  expect_refusal([&] { job.data.max_eval_samples.stated(); }, {"max_eval_samples", "whole number"});
}

TEST(Parsing, SpellingsMustAgreeWithinALayer) {
  EXPECT_EQ(job_of(R"({"num_beams": 2, "generation_num_beams": "2"})").generation.num_beams.value(), 2);
  EXPECT_EQ(layered(R"({"generation_num_beams": 3})", R"({"num_beams": 2})").generation.num_beams.value(), 3);
  expect_refusal([] { job_of(R"({"num_beams": 2, "generation_num_beams": 3})").generation.num_beams.value(); },
                 {"num_beams is 2", "generation_num_beams, which means the same, is 3"});
  EXPECT_THAT([] { job_of(R"({"token": "abc1", "use_auth_token": "abc2"})").model.token.value(); },
              testing::ThrowsMessage<InputError>(Not(HasSubstr("abc"))));
}

TEST(Parsing, RefusesUnknownKeysAndThoseThatNoJobMayHave) {
  expect_refusal([] { layered("{}", R"({"lerning_rate": 1})"); }, {"the file: unknown key", "\"learning_rate\""});
  expect_refusal([] { job_of(R"({"push_to_hub": true})"); }, {"only false is supported"});
  expect_refusal([] { job_of(R"({"label_names": ["spans"]})"); }, {"only labels"});
  EXPECT_NO_THROW(job_of(R"({"push_to_hub": false, "label_names": "None", "adafactor": true})"));
}

ModelFolder folder_with(const std::string& generation_config) {
  const Settings config(Json{{"model_type", "llama"}, {"vocab_size", 23}}, "config.json");
  ModelFolder folder{.config = config, .spec = describe_from_config(config)};
  folder.kept_generation_config = {std::nullopt, {Json::parse(generation_config), "the checkpoint"}};
  return folder;
}

EvaluationSettings to_generate(const Job& job, const ModelFolder& folder) {
  return read_evaluation_settings(job, folder, {.is_prediction = true}, {});
}

TEST(Generation, TheJobComesBeforeTheCheckpointAndNoneTakesItsValueAway) {
  const ModelFolder folder = folder_with(R"({"num_beams": 4, "no_repeat_ngram_size": 3, "eos_token_id": [2, 99],
                                             "min_length": 5, "num_beam_groups": 2})");
  const Job job = layered(R"({"no_repeat_ngram_size": "None", "num_beam_groups": "None", "min_length": "none"})",
                          R"({"no_repeat_ngram_size": 2, "length_penalty": 2})");
  const GenerationSettings settings = to_generate(job, folder).generation.value();
  EXPECT_EQ(settings.rules.width, 4);
  EXPECT_EQ(settings.rules.length_penalty, 2);
  EXPECT_EQ(settings.rules.no_repeat_ngram_size, 0);
  EXPECT_EQ(settings.min_length.tokens, 0);
  EXPECT_THAT(settings.end_tokens, ElementsAre(2));
  expect_refusal([&] { to_generate(job_of("{}"), folder); }, {"the checkpoint: num_beam_groups is 2"});
  expect_refusal([] { to_generate(job_of(R"({"eos_token_id": 99})"), folder_with("{}")); }, {"from 0 to 22"});
}

std::vector<std::string> idle_in_generation(const std::string& keys, const std::string& stored = "{}") {
  const Job job = job_of(keys);
  JobFacts facts{generate};
  facts.add(read_engine_settings(job, 64));
  facts.add(to_generate(job, folder_with(stored)));
  return job.without_effect(facts);
}

TEST(NoEffect, FollowsTheSearchWhereverThatIsChosen) {
  const std::string keys = R"({"temperature": 0.5, "length_penalty": 2, "top_k": 1, "penalty_alpha": "None"})";
  EXPECT_THAT(idle_in_generation(keys), ElementsAre("temperature", "length_penalty", "top_k"));
  EXPECT_THAT(idle_in_generation(keys, R"({"do_sample": true})"), ElementsAre("length_penalty", "penalty_alpha"));
  EXPECT_THAT(idle_in_generation(keys, R"({"num_beams": 2})"), ElementsAre("temperature", "top_k", "penalty_alpha"));
  // It turns the checkpoint's contrastive search off.
  EXPECT_THAT(idle_in_generation(R"({"top_k": 1})", R"({"penalty_alpha": 0.5})"), IsEmpty());
}

TEST(NoEffect, NamesTheLengthThatGivesWayAsItIsSpelled) {
  EXPECT_THAT(idle_in_generation(R"({"generation_max_length": 9, "max_new_tokens": 4, "max_target_length": 3})"),
              ElementsAre("generation_max_length", "max_target_length"));
  EXPECT_THAT(idle_in_generation(R"({"max_length": 9, "max_new_tokens": "None"})"), IsEmpty());
  EXPECT_THAT(idle_in_generation(R"({"max_target_length": 3})"), IsEmpty());
}

TEST(NoEffect, FollowsWhatStartedTheRanks) {
  const Job job = job_of(R"({"hostfile": "h", "max_restarts": 1, "launcher_args": "-v", "ssh_port": 22})");
  const auto idle = [&](JobFacts::Starter starter, bool logs_in) {
    return job.without_effect({.command = train, .starter = starter, .logs_in_to_hosts = logs_in, .runs_model = true});
  };
  EXPECT_THAT(idle(JobFacts::Starter::launcher, true), IsEmpty());
  EXPECT_THAT(idle(JobFacts::Starter::launcher, false), ElementsAre("ssh_port"));
  EXPECT_THAT(idle(JobFacts::Starter::none, false), ElementsAre("launcher_args", "ssh_port"));
  EXPECT_EQ(idle(JobFacts::Starter::outside, false).size(), 4);
}

TEST(NoEffect, FollowsTheCommandAndNotWhatWasRead) {
  const Job job = layered(R"({"max_shown_rows": 1, "run_name": "a", "bf16": true})", R"({"bf16": false, "steps": 1})");
  job.bench.steps.value();
  EXPECT_THAT(job.without_effect({export_model}), ElementsAre("max_shown_rows", "run_name", "steps"));
  EXPECT_THAT(job.without_effect({.command = compare, .compares_predictions = true}),
              ElementsAre("run_name", "bf16", "steps"));
}

}  // namespace
}  // namespace partita
