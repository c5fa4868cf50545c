#include "runtime/job/deepspeed_config.h"

#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

EngineSettings read(const std::string& config, const std::string& other_keys = "") {
  return read_engine_settings(job_of(fmt::format(R"({{{} "deepspeed": {}}})", other_keys, config)), 4096);
}

EngineSettings read_for_training(const std::string& config) {
  return read_engine_settings(job_of(fmt::format(R"({{"deepspeed": {}}})", config)), 4096, 1);
}

Sharding stage3(const std::string& keys) {
  return read(fmt::format(R"({{"zero_optimization": {{"stage": 3, {}}}}})", keys)).sharding;
}

TEST(DeepSpeedConfig, FillsAutoAsTransformersDoes) {
  const Sharding sharding =
      stage3(R"("stage3_prefetch_bucket_size": "auto", "stage3_param_persistence_threshold": "auto")");
  EXPECT_EQ(sharding.budget.prefetch_bucket, 15'099'494);
  EXPECT_EQ(sharding.persistence_threshold, 40'960);
}

TEST(DeepSpeedConfig, RoundsSizesDown) {
  const Budget budget = stage3(R"("stage3_prefetch_bucket_size": 15099494.4, "stage3_max_live_parameters": 1e9,
                                  "max_reuse_distance": "2.5e3")")
                            .budget;
  EXPECT_EQ(budget.prefetch_bucket, 15'099'494);
  EXPECT_EQ(budget.max_live, 1'000'000'000);
  EXPECT_EQ(budget.max_reuse_distance, 2500);
  EXPECT_EQ(stage3(R"("stage3_max_live_parameters": 1e30)").budget.max_live, Budget::kUnlimited);
}

TEST(DeepSpeedConfig, RefusesWhatItCannotRead) {
  expect_refusal([] { stage3(R"("stage3_max_live_parameters": -1)"); }, {"stage3_max_live_parameters", "-1"});
  expect_refusal([] { stage3(R"("stage3_max_live_parameters": "lots")"); }, {"lots"});
  expect_refusal([] { stage3(R"("stage3_max_live_params": 1)"); }, {"stage3_max_live_params", "live_parameters"});
  expect_refusal([] { stage3(R"("stage3_max_live_parameters": 1, "max_live_parameters": 2)"); }, {"keep one"});
  expect_refusal([] { read(R"({"zero_optimisation": {}})"); }, {"zero_optimisation", "zero_optimization"});
  expect_refusal([] { read(R"({"zero_optimization": {"stage": 4}})"); }, {"stage is 4"});
}

TEST(DeepSpeedConfig, AgreesWithTheJobOnPrecision) {
  EXPECT_EQ(read(R"({"bf16": {"enabled": true}})").dtype, DType::bf16);
  EXPECT_EQ(read(R"({"bf16": {"enabled": "auto"}})").dtype, DType::f32);
  EXPECT_EQ(read(R"({"fp16": {"enabled": true}})").dtype, DType::f16);
  expect_refusal([] { read(R"({"fp16": {"enabled": true}})", R"("bf16": true,)"); }, {"keep one"});
  EXPECT_EQ(read(R"({"bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"}})", R"("bf16": true,)").dtype,
            DType::bf16);
  expect_refusal([] { read(R"({"bf16": {"enabled": false}})", R"("bf16": true,)"); }, {"false", "true in the job"});
}

TEST(DeepSpeedConfig, ListsKeysWithNoEffect) {
  EXPECT_THAT(read(R"({"optimizer": {}, "zero_optimization": {"stage": 3, "overlap_comm": true}})").unused,
              testing::ElementsAre("optimizer", "zero_optimization.overlap_comm"));
}

TEST(DeepSpeedConfig, ListsNestedAndMisplacedKeysOnce) {
  EXPECT_THAT(read(R"({"fp16": {"enabled": false, "loss_scale": 0}, "offload_param": {}, "aio": {"use_gds": true},
                       "zero_optimization": {"offload_optimizer": {"device": "cpu", "fast_init": true}}})")
                  .unused,
              testing::UnorderedElementsAre("fp16.loss_scale", "offload_param (it belongs in zero_optimization)", "aio",
                                            "zero_optimization.offload_optimizer"));
}

TEST(DeepSpeedConfig, ReadsTheStageInEachSpelling) {
  EXPECT_EQ(read_engine_settings(job_of("{}"), 64).sharding.stage, 3);
  EXPECT_EQ(read("{}").sharding.stage, 0);
  EXPECT_EQ(read(R"({"zero_optimization": true})").sharding.stage, 1);
  EXPECT_EQ(read(R"({"zero_optimization": {"stage": "2"}})").sharding.stage, 2);
  EXPECT_EQ(read(R"({"zero_optimization": {"stage": "auto"}})").sharding.stage, 3);
}

TEST(DeepSpeedConfig, TakesCommentsAndTrailingCommas) {
  const Json text = R"({ # "one
    "zero_optimization": {"offload_param": {"nvme_path": "a\",}#//b"}, "stage": 2, /* two, } */ }, // three
    "optimizer": {"params": {"betas": [0.9, 0.99,],},},
  })";
  const EngineSettings settings = read(text.dump());
  EXPECT_EQ(settings.sharding.stage, 2);
  EXPECT_EQ(settings.offload.parameters.nvme_path, "a\",}#//b");
  for (const Json broken : {"{\n\"aio\": {},,}", "{\n/*", "{\n\"a\\"}) {
    expect_refusal([&] { read(broken.dump()); }, {"not valid JSON", "line 2"});
  }
}

TEST(DeepSpeedConfig, OffloadsOnlyAtTheStagesThatDeepSpeedDoes) {
  for (const int stage : {0, 1, 2, 3}) {
    const EngineSettings settings = read_for_training(fmt::format(
        R"({{"zero_optimization": {{"stage": {}, "offload_param": {{"device": "cpu"}}, "cpu_offload": true}}}})",
        stage));
    const Offload offload = settings.offload.for_layout(DType::f32);
    EXPECT_EQ(offload.weights, stage == 3 ? Tier::host : Tier::device);
    EXPECT_EQ(offload.optimizer, stage > 0 ? Tier::host : Tier::device);
    EXPECT_EQ(settings.unused.size(), stage == 3 ? 0 : stage == 0 ? 2 : 1);
  }
}

TEST(DeepSpeedConfig, BoundsOffloadBuffers) {
  const auto offload_of = [](const std::string& keys) {
    return read(fmt::format(R"({{"zero_optimization": {{"stage": 3,
                    "offload_param": {{"device": "nvme", "nvme_path": "disk", {}}}}}}})",
                            keys))
        .offload.for_layout(DType::bf16);
  };
  EXPECT_EQ(offload_of(R"("buffer_size": 4096)").buffer_bytes, 8192);
  EXPECT_EQ(offload_of(R"("buffer_size": 0)").buffer_bytes, Disk::kAlignment);
  EXPECT_EQ(offload_of(R"("buffer_size": 1e30)").buffer_bytes, Offload().buffer_bytes);
  EXPECT_EQ(offload_of(R"("buffer_count": 0)").buffer_count, 1);
}

TEST(DeepSpeedConfig, ReadsOffloadKeys) {
  using Device = OffloadTarget::Device;
  const OffloadSettings offload = read_for_training(R"({"aio": {"thread_count": 4}, "zero_optimization": {"stage": 3,
      "cpu_offload": true, "cpu_offload_use_pin_memory": false,
      "offload_param": {"device": "nvme", "nvme_path": "disk", "buffer_size": "auto", "buffer_count": 1}}})")
                                      .offload;
  EXPECT_EQ(offload.optimizer.device, Device::cpu);
  EXPECT_FALSE(offload.optimizer.pins_memory);
  EXPECT_EQ(offload.parameters.device, Device::nvme);
  EXPECT_EQ(offload.parameters.buffer_count, 1);
  EXPECT_EQ(offload.buffer_size, 100'000'000);
  EXPECT_EQ(offload.io_threads, 4);
  expect_refusal([] { stage3(R"("offload_param": {"device": "disk"})"); }, {"disk", "nvme"});
  expect_refusal([] { stage3(R"("offload_param": {"device": "nvme"})"); }, {"nvme_path"});
  expect_refusal([] { stage3(R"("offload_optimizer": {"ratio": 2})"); }, {"ratio is 2"});
  expect_refusal([] { stage3(R"("cpu_offload": true, "offload_optimizer": {"device": "none"})"); }, {"keep one"});
}

}  // namespace
}  // namespace partita
