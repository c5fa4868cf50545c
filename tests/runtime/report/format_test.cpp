#include <algorithm>

#include "io/checkpoint/block_file.h"
#include "tests/runtime/report/saving.h"
#include "tests/support/expect_refusal.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

class Format : public Saving {
 protected:
  fs::path folder = output / "checkpoint-5";

  std::vector<float> rows_of(const ShardedCheckpoint& checkpoint, const std::string& name, int64_t first,
                             int64_t rows) const {
    const int64_t cols = checkpoint.manifest().tensors.at(name).cols;
    std::vector<float> values(rows * cols);
    checkpoint.read_rows({name}, first, Tensor::dense(values.data(), DType::f32, rows, cols));
    return values;
  }

  void expect_unreadable(const std::vector<std::string>& words) const {
    expect_refusal([&] { expect_sample(ShardedCheckpoint(folder), table, 5); }, words);
  }

  void rewrite_manifest(const std::string& from, const std::string& to) const {
    std::string text = read_file(folder / Manifest::kFileName);
    text.erase(0, text.find('\n') + 1).replace(text.find(from), from.size(), to);
    write_file_atomically(folder / Manifest::kFileName, R"({"checksum": ")" + checksum_of(text) + "\",\n" + text);
  }
};

TEST_F(Format, LoadsOnAnyRanksAndAnyCut) {
  for (const int writers : {1, 2, 3, 16}) {
    save({5}, writers);
    const ShardedCheckpoint checkpoint(folder);
    for (const int readers : {1, 2, 3}) {
      expect_sample(checkpoint, table, 5, readers);
      expect_sample(checkpoint, sample_table(77, 304, 304), 5, readers);
    }
    EXPECT_EQ(checkpoint.progress().at("step"), 5);
    EXPECT_EQ(checkpoint.dtype(), DType::bf16);
  }
}

TEST_F(Format, RoundsToTheReadersType) {
  save({5}, 2);
  const ShardedCheckpoint checkpoint(folder);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const std::vector<float> wide = rows_of(checkpoint, "embedding", 3, 290);
    std::vector<uint16_t> expected(wide.size());
    std::ranges::transform(wide, expected.begin(), dtype == DType::bf16 ? to_bf16 : to_f16);
    std::vector<uint16_t> found(wide.size());
    checkpoint.read_rows({"embedding"}, 3, Tensor::dense(found.data(), dtype, 290, 211));
    EXPECT_EQ(found, expected);
  }
}

TEST_F(Format, GrowsFurtherByTheMeanRow) {
  save({5}, 3);
  const ShardedCheckpoint checkpoint(folder);
  checkpoint.check_against(sample_table(128, 306, 304));
  const auto bias = [](int64_t row) { return sample_value(5, StatePart::weights, "bias", row, 0); };
  const float mean = (bias(0) + bias(303)) / 2;
  EXPECT_EQ(rows_of(checkpoint, "bias", 303, 3), (std::vector{bias(303), mean, mean}));
}

TEST_F(Format, RefusesAnotherModel) {
  save({5});
  const ShardedCheckpoint checkpoint(folder);
  expect_refusal([&] { checkpoint.check_against(sample_table(128, 301)); }, {"bias", "[1,304]", "[1,301]"});
  table.parameters.erase(table.parameters.begin() + 3);
  expect_refusal([&] { checkpoint.check_against(table); }, {"holds norm"});
  table.parameters.push_back({{{"other", {7}, 0, 7}}, 7, 1});
  expect_refusal([&] { checkpoint.check_against(table); }, {"lacks other"});
}

TEST_F(Format, FindsAnyChangedByte) {
  save({5}, 2);
  for (const std::string name : {"weights-00000.state", "second_moment-00001.state", Manifest::kFileName}) {
    const std::string whole = read_file(folder / name);
    for (const size_t at : {size_t{0}, size_t{20}, whole.size() / 2, whole.size() - 30, whole.size() - 1}) {
      std::string changed = whole;
      changed[at] ^= 1;
      write_file_atomically(folder / name, changed);
      expect_unreadable({name + " is damaged"});
    }
    for (const size_t size : {size_t{0}, whole.size() - 1}) {
      write_file_atomically(folder / name, whole.substr(0, size));
      expect_unreadable({name + " is damaged"});
    }
    fs::remove(folder / name);
    expect_unreadable({name, "No such file"});
    write_file_atomically(folder / name, whole);
  }
}

TEST_F(Format, FindsAFileOfAnotherStep) {
  save({4, 5});
  fs::rename(output / "checkpoint-4/first_moment-00000.state", folder / "first_moment-00000.state");
  expect_unreadable({"first_moment-00000.state is damaged"});
}

TEST_F(Format, ReadsOnlyTheBlocksThatItNeeds) {
  save({5});
  const std::vector<float> expected = rows_of(ShardedCheckpoint(folder), "embedding", 100, 204);
  OutputFile(folder / "second_moment-00000.state").sync();
  std::string weights = read_file(folder / "weights-00000.state");
  write_file_atomically(folder / "weights-00000.state", weights.replace(0, kBlockBytes, kBlockBytes, '?'));
  EXPECT_EQ(rows_of(ShardedCheckpoint(folder), "embedding", 100, 204), expected);
}

TEST_F(Format, RefusesANewerVersion) {
  save({5});
  rewrite_manifest(R"("version": 1)", R"("version": 4)");
  expect_unreadable({Manifest::kFileName, "version 4", "newer"});
}

TEST_F(Format, RefusesAManifestThatContradictsItself) {
  overwrites = true;
  for (const auto& [from, to] : {std::pair{R"(["norm",0,7])", R"(["norm",1,6])"},
                                 {R"(["norm",0,7])", R"(["norm",0])"},
                                 {R"("shape":[7])", R"("shape":[8])"}}) {
    save({5});
    rewrite_manifest(from, to);
    expect_unreadable({std::string(Manifest::kFileName) + " is damaged"});
  }
}

// Those files are never written again: every release must open them.
TEST_F(Format, OpensVersionOne) {
  table.parameters.resize(4);
  const ShardedCheckpoint checkpoint(fs::path(PARTITA_FIXTURES) / "version-1");
  expect_sample(checkpoint, table, 5, 3);
  EXPECT_EQ(checkpoint.progress(), Json({{"step", 5}}));
  EXPECT_EQ(checkpoint.dtype(), DType::bf16);
}

}  // namespace
}  // namespace partita
