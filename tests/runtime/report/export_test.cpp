#include "io/checkpoint/export.h"
#include "io/checkpoint/checkpoint.h"
#include "io/files.h"
#include "tests/runtime/report/saving.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
class Exporting : public Saving {
 protected:
  ParameterTable grown = sample_table(128, 304, 304);
};

TEST_F(Exporting, WritesTheLiveStateAndNoCheckpoint) {
  on_ranks(3, [&](World& world) {
    const int64_t step = 7;
    OutputFolder folder = begin(world);
    saver_of(world, folder, step).export_to_output({});
  });
  EXPECT_EQ(names_in(output), (Names{"config.json", "model.safetensors"}));
  Checkpoint(output).check_against(grown);
  EXPECT_TRUE(holds_sample(output, grown, 7, DType::bf16));
  EXPECT_EQ(read_json_object(output / "config.json"), Json::parse(R"({"model_type": "gpt2", "vocab_size": 304,
      "dtype": "bfloat16", "torch_dtype": "bfloat16"})"));
}

TEST_F(Exporting, StreamsTensorsLargerThanItsBuffers) {
  table.parameters = {{{{"transposed", {1100, 2000}, 0, 2000, true}}, 2000, 1100, 0},
                      {{{"embedding", {2000, 1100}, 0, 2000}}, 2000, 1100, 0}};
  save({5}, 2);
  on_ranks(2, [&](World& world) {
    const int64_t step = 7;
    OutputFolder folder = begin(world);
    CheckpointSaver saver = saver_of(world, folder, step);
    saver.export_to_output(5);
    EXPECT_TRUE(holds_sample(output, table, 5, DType::bf16));
    saver.export_to_output({});
  });
  EXPECT_TRUE(holds_sample(output, table, 7, DType::bf16));
}

TEST_F(Exporting, ReplacesAnEarlierExportAndNothingElse) {
  write_file_atomically(model / "spiece.model", "pieces");
  write_file_atomically(model / "tokenizer_config.json",
                        R"({"use_auth_token": "secret", "tokenizer_class": "T5Tokenizer"})");
  save({1});
  const ShardedCheckpoint checkpoint(output / "checkpoint-1");
  for (const char* name : {"README.md", "pytorch_model.bin", "tokenizer.json", "generation_config.json",
                           "adapter_config.json", "part_1.safetensors"}) {
    write_file_atomically(model / name, "");
  }
  write_file_atomically(model / Checkpoint::kIndexFile, R"({"weight_map": {"norm": "part_1.safetensors"}})");
  const auto expect_files = [&](int64_t largest_file, Names names) {
    export_model(ModelToExport::of(checkpoint), model, DType::f32, {}, largest_file);
    names.insert({"README.md", "config.json", "pytorch_model.bin", "spiece.model", "tokenizer_config.json"});
    EXPECT_EQ(names_in(model), names);
    EXPECT_TRUE(holds_sample(model, grown, 1, DType::f32));
  };
  const auto three = [](const std::string& end) {
    return Names{"model-00001-of-00003" + end, "model-00002-of-00003" + end, "model-00003-of-00003" + end,
                 Checkpoint::kIndexFile};
  };
  expect_files(1'000'000, {"model.safetensors"});
  expect_files(2000, three(".safetensors"));
  expect_files(2000, three("-b.safetensors"));
  expect_files(2000, three(".safetensors"));
  expect_files(1'000'000, {"model.safetensors"});
  EXPECT_EQ(read_json_object(model / "tokenizer_config.json"), Json({{"tokenizer_class", "T5Tokenizer"}}));
}

TEST_F(Exporting, LeavesTheOldModelWhenItFails) {
  save({1, 70000});
  export_model(ModelToExport::of(ShardedCheckpoint(output / "checkpoint-1")), model, DType::f32);
  const ShardedCheckpoint large(output / "checkpoint-70000");
  expect_refusal([&] { export_model(ModelToExport::of(large), model, DType::f16); }, {"too large for fp16"});
  expect_refusal([&] { export_model(ModelToExport::of(large), output / "checkpoint-1", DType::f32); },
                 {"is a sharded checkpoint"});
  EXPECT_EQ(names_in(model), (Names{"config.json", "model.safetensors"}));
  EXPECT_EQ(read_json_object(model / "config.json").at("dtype"), "float32");
  EXPECT_TRUE(holds_sample(model, grown, 1, DType::f32));
}

}  // namespace
}  // namespace partita
