#include "runtime/evaluation/evaluator.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>

#include "runtime/evaluation/batch_sizes.h"
#include "tests/support/tiny_engine.h"

namespace partita {
namespace {

class Evaluating : public testing::Test {
 protected:
  Evaluating() {
    for (int32_t row = 0; row < 11; ++row) {
      const TokenIds inputs(1 + row % 4, row);
      set_.data.examples.push_back(
          {.inputs = inputs, .labels = TokenIds(inputs.size(), 22 - row), .all_inputs = inputs});
    }
    set_.data.has_loss = true;
    std::filesystem::remove_all(folder_);
  }
  ~Evaluating() override { std::filesystem::remove_all(folder_); }

  // Runs at most `rounds`.
  Evaluation evaluate(RowJournal* journal = nullptr, int rounds = 100) {
    size_batches(set_, tiny_.planner, {});
    Evaluator evaluator(*tiny_.world, tiny_.engine.value(), nullptr, set_, journal);
    for (rounds_run_ = 0; !evaluator.is_done() && rounds_run_ < rounds; ++rounds_run_) evaluator.run_round({});
    return evaluator.finish();
  }

  TinyEngine tiny_{tiny_llama(), {}, {{PassKind::score}, {}, {8, 0, 32, 4}}};
  EvalSet set_{{.batch_size = 3}};
  int rounds_run_ = 0;
  std::filesystem::path folder_ = testing::TempDir() + fmt::format("partita-journal-{}", getpid());
};

TEST_F(Evaluating, ARowsLossIsTheCrossEntropyOfItsLogits) {
  set_.settings.keeps_logits = true;
  const Evaluation evaluation = evaluate();
  EXPECT_EQ(rounds_run_, 4);
  for (size_t row = 0; row < evaluation.rows.size(); ++row) {
    const Array& logits = evaluation.logits[row];
    const TokenIds& labels = set_.data.examples[row].labels;
    ASSERT_THAT(logits.shape, testing::ElementsAre(1, labels.size(), 23));
    double loss = 0;
    for (size_t place = 0; place < labels.size(); ++place) {
      const auto own = std::span(std::get<std::vector<float>>(logits.values)).subspan(place * 23, 23);
      double sum = 0;
      for (const float logit : own) sum += std::exp(logit);
      loss += std::log(sum) - own[labels[place]];
    }
    EXPECT_NEAR(evaluation.rows[row].loss, loss, 1e-5 * loss);
  }
}

TEST_F(Evaluating, CarriesOnFromAJournalWhoseLastRecordIsCutShort) {
  const Evaluation whole = evaluate();
  {
    RowJournal first(*tiny_.world, folder_, "same");
    evaluate(&first, /*rounds=*/3);
  }
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder_ / "unfinished");
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - 1);

  EXPECT_TRUE(RowJournal(*tiny_.world, folder_, "other").finished().empty());
  RowJournal second(*tiny_.world, folder_, "same");
  const Evaluation resumed = evaluate(&second);
  EXPECT_EQ(rounds_run_, 2);
  for (size_t row = 0; row < whole.rows.size(); ++row) EXPECT_EQ(resumed.rows[row].loss, whole.rows[row].loss);
}

TEST_F(Evaluating, HalvesABatchUntilItFits) {
  set_.settings.batch_size.reset();
  for (Example& example : set_.data.examples) example.inputs.resize(256);
  size_batches(set_, tiny_.planner, {});
  EXPECT_EQ(set_.limits.sequences, 8);
  const int64_t bytes = tiny_.planner.plan(capacity_for(set_, set_.limits, tiny_.planner)).footprint.total().device;

  const MemoryPlanner small(*tiny_.weights.model, {}, {}, {{bytes, bytes}});
  size_batches(set_, small, {});
  EXPECT_EQ(set_.limits.sequences, 4);
  EXPECT_EQ(set_.batches.size(), 3);
  set_.settings.batch_size = 2;
  size_batches(set_, small, {});
  EXPECT_EQ(set_.limits.sequences, 2);
}

}  // namespace
}  // namespace partita
