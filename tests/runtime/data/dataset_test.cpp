#include "runtime/data/loading.h"

#include "runtime/data/row_reader.h"
#include "tests/support/expect_refusal.h"
#include "tests/text/tokenizer/tokenizer_fixture.h"

namespace partita {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Each word is one token: a is 3, b is 4, c is 5 and d is 6. A text ends with 1.
constexpr std::string_view kWordTokenizer = R"({
  "added_tokens": [{"id": 1, "content": "</s>", "special": true}],
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
  "decoder": {"type": "Metaspace", "replacement": "▁"},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"</s>": {"ids": [1]}},
                     "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}]},
  "model": {"type": "Unigram", "unk_id": 2,
            "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁a", -1], ["▁b", -1], ["▁c", -1], ["▁d", -1]]}
})";

class Rows : public TokenizerFixture {
 protected:
  void SetUp() override {
    TokenizerFixture::SetUp();
    write("tokenizer.json", kWordTokenizer);
    use_model("t5");
  }

  void use_model(const char* family) {
    const Settings config(
        Json{{"model_type", family}, {"vocab_size", 9}, {"decoder_start_token_id", 0}, {"eos_token_id", 1}},
        "config.json");
    model_ = {folder_, config, describe_from_config(config), std::make_shared<Tokenizer>(Tokenizer::load(folder_))};
  }

  // `keys` is the inside of the job's object.
  Dataset read(const char* name, std::string_view content, const std::string& keys = "",
               Split split = Split::validation) const {
    write(name, content);
    Json values = Json::parse("{" + keys + "}");
    values[split == Split::train ? "train_file" : "validation_file"] = folder_ / name;
    const Job job = job_of(values.dump());
    RowNeeds needs = needs_of(model_);
    needs.trains = split == Split::train;
    return load_dataset(job.data, open_rows(job, split), needs).whole();
  }

  Example one(std::string_view row, const std::string& keys = "") const {
    return read("rows.jsonl", row, keys).examples.at(0);
  }

  void expect_refused(std::string_view rows, const std::vector<std::string>& words,
                      const std::string& keys = "") const {
    expect_refusal([&] { read("rows.jsonl", rows, keys); }, words);
  }

  ModelFolder model_;
};

TEST_F(Rows, AreTheSameInEachFormat) {
  for (const auto& [name, content] : std::vector<std::pair<const char*, const char*>>{
           {"rows.jsonl", "{\"text\": \"a b\", \"summary\": \"c\"}\n\n{\"summary\": \"a d\", \"text\": \"d\"}\n"},
           {"rows.json", R"([{"text": "a b", "summary": "c"}, {"text": "d", "summary": "a d"}])"},
           {"rows.csv", "\xEF\xBB\xBFText,Summary\r\n\"a b\",c\r\nd,a d\r\n"},
           {"rows.tsv", "id\ttext\tsummary\n1\ta b\tc\n2\td\ta d\n"},
           {"ids.jsonl",
            "{\"input_ids\": [3, 4, 1], \"labels\": [5, 1]}\n{\"input_ids\": [6, 1], \"labels\": [3, 6, 1]}"}}) {
    SCOPED_TRACE(name);
    const std::vector<Example> examples = read(name, content).examples;
    ASSERT_EQ(examples.size(), 2);
    EXPECT_THAT(examples[0].source, ElementsAre(3, 4, 1));
    EXPECT_THAT(examples[1].inputs, ElementsAre(0, 3, 6));
    EXPECT_THAT(examples[1].labels, ElementsAre(3, 6, 1));
    EXPECT_THAT(examples[1].references, ElementsAre("a d"));
  }
}

TEST_F(Rows, ColumnsAreChosenByKeyThenNameThenPosition) {
  const auto pair_in = [&](std::string_view row, const std::string& keys = "") {
    const Example example = one(row, keys);
    return example.input.value() + " > " + example.references.at(0);
  };
  EXPECT_EQ(pair_in(R"({"highlights": "b", "id": 7, "article": "a"})"), "a > b");
  EXPECT_EQ(pair_in(R"({"left": "a", "right": "b"})"), "a > b");
  EXPECT_EQ(pair_in(R"({"text": "a", "summary": "b"})", R"("text_column": "summary", "summary_column": "text")"),
            "b > a");
  EXPECT_EQ(pair_in(R"({"q": "a", "answers": {"text": ["c", "d"]}})",
                    R"("text_column": "q", "target_column": "answers.text")"),
            "a > c");
  EXPECT_EQ(pair_in(R"({"translation": {"de": "b", "en": "a"}})", R"("source_lang": "en_XX", "target_lang": "de")"),
            "a > b");
  EXPECT_EQ(
      pair_in(R"({"question": "a", "context": "b", "answer": "c"})", R"("source_template": "{context} {question}")"),
      "b a > c");
}

TEST_F(Rows, ThatLeaveADoubtAreRefused) {
  expect_refused(R"({"x": "a", "y": "b", "z": "c"})", {"line 1", "x, y, z", "text_column"});
  expect_refused(R"({"question": "a", "context": "b", "answer": "c"})", {"\"context\"", "source_template"});
  expect_refused(R"({"text": "a", "summary": "b"})", {"\"body\"", "text, summary"}, R"("text_column": "body")");
  expect_refused(R"({"translation": {"en": "a", "de": "b"}})", {"source_lang"});
  expect_refused(R"({"prompt": "a", "chosen": "b", "rejected": "c"})", {"preference rows"});
  expect_refused(R"({"messages": [{"role": "user", "content": "a"}]})", {"a conversation needs"});
  expect_refused(R"({"text": "a", "summary": "b", "weight": 2})", {"weight is 2"});
  expect_refused("\n", {"no rows"});
}

TEST_F(Rows, ThatLackAValueAreSkippedOnlyInTraining) {
  const char* rows = "{\"text\": \"a\", \"summary\": null}\n{\"text\": \"b\", \"summary\": \"c\"}\n";
  expect_refused(rows, {"line 1", "summary is null"});
  const Dataset data = read("rows.jsonl", rows, "", Split::train);
  EXPECT_EQ(data.examples.size(), 1);
  EXPECT_THAT(data.remarks, Contains(HasSubstr("skipped 1 row of train_file")));
}

TEST_F(Rows, ACutKeepsTheEndTokenWithAnEncoder) {
  const char* row = R"({"text": "a b c", "summary": "d c b a"})";
  const std::string keys =
      R"("source_prefix": "d ", "max_source_length": 3, "max_target_length": 2, "val_max_target_length": 3)";
  const Dataset data = read("rows.jsonl", row, keys);
  EXPECT_THAT(data.examples[0].source, ElementsAre(6, 3, 1));
  EXPECT_THAT(data.examples[0].labels, ElementsAre(6, 5, 1));
  EXPECT_EQ(data.cut_sources + data.cut_targets, 2);
  EXPECT_THAT(read("rows.jsonl", row, keys, Split::train).examples[0].labels, ElementsAre(6, 1));
}

TEST_F(Rows, AnIgnoredLabelFeedsTheDecoderPadding) {
  const Example example = one(R"({"input_ids": [3, 0], "attention_mask": [1, 0], "labels": [4, -100, 5, -100]})");
  EXPECT_THAT(example.source, ElementsAre(3));
  EXPECT_THAT(example.inputs, ElementsAre(0, 4, model_.spec.pad_token));
  EXPECT_THAT(example.labels, ElementsAre(4, kIgnoredLabel, 5));
}

TEST_F(Rows, OnlyACompletionAndItsEndCountWithoutAnEncoder) {
  use_model("llama");
  for (const char* row :
       {R"({"prompt": "a b", "completion": " c"})", R"({"input_ids": [3, 4, 5, 1], "labels": [-100, -100, 5, 1]})",
        R"({"input_ids": [0, 3, 4, 5, 1], "attention_mask": [0, 1, 1, 1, 1], "completion_mask": [0, 0, 0, 1, 1]})"}) {
    SCOPED_TRACE(row);
    const Example example = one(row);
    EXPECT_THAT(example.source, IsEmpty());
    EXPECT_THAT(example.inputs, ElementsAre(3, 4, 5));
    EXPECT_THAT(example.labels, ElementsAre(kIgnoredLabel, 5, 1));
  }
}

TEST_F(Rows, OfIdsAreRefusedWhereTransformersWouldReadThemOtherwise) {
  expect_refused(R"({"input_ids": [3]})", {"no labels"});
  use_model("llama");
  expect_refused(R"({"input_ids": [3, 9]})", {"input_ids", "from 0 to 8"});
  expect_refused(R"({"input_ids": [3, 4], "labels": [3]})", {"labels has 1 entries"});
  expect_refused(R"({"input_ids": [3, 4], "labels": [3, -1]})", {"-100"});
  expect_refused(R"({"input_ids": [3, 4], "labels": [-100, -100]})", {"no label that counts"});
  expect_refused(R"({"input_ids": [3, 4, 5], "attention_mask": [1, 0, 1]})", {"only padding"});
  expect_refused(R"({"input_ids": [3, 4, 5], "position_ids": [0, 1, 0]})", {"one sequence"});
}

TEST_F(Rows, OfTextAreJoinedIntoBlocks) {
  use_model("llama");
  const Dataset lines = read("rows.txt", "a b\n\nc d a\n");
  EXPECT_THAT(lines.examples.at(1).labels, ElementsAre(6, 3, 1));

  const Dataset blocks = read("rows.txt", "a b\n\nc d a\n", R"("block_size": 3, "keep_linebreaks": false)");
  ASSERT_EQ(blocks.examples.size(), 2);
  EXPECT_THAT(blocks.examples[1].inputs, ElementsAre(5, 6));
  EXPECT_THAT(blocks.examples[1].labels, ElementsAre(6, 3));
  EXPECT_EQ(blocks.dropped_tokens, 1);
}

TEST_F(Rows, AreHeldOutFromTheFrontAndThenLimited) {
  use_model("llama");
  write("rows.txt", "a\nb\nc\nd\n");
  const Job job = job_of(Json{{"train_file", folder_ / "rows.txt"}, {"max_train_samples", 2}}.dump());
  const auto first_tokens = [&](Split split) {
    TokenIds tokens;
    for (const Example& example :
         load_dataset(job.data, open_rows_holding_out(job, split, 25), needs_of(model_)).whole().examples) {
      tokens.push_back(example.inputs.front());
    }
    return tokens;
  };
  EXPECT_THAT(first_tokens(Split::validation), ElementsAre(3));
  EXPECT_THAT(first_tokens(Split::train), ElementsAre(4, 5));
}

TEST_F(Rows, ShowWhichKeysHadNoEffect) {
  use_model("llama");
  const std::string keys =
      R"("text_column": "text", "keep_linebreaks": false, "block_size": 2, "max_train_samples": 1)";
  const auto idle = [&](const char* name, const char* content) {
    JobFacts facts;
    read(name, content, keys).add_to(facts);
    return job_of("{" + keys + "}").without_effect(facts);
  };
  EXPECT_THAT(idle("rows.txt", "a b"), ElementsAre("text_column", "max_train_samples"));
  EXPECT_THAT(idle("rows.jsonl", R"({"text": "a b"})"), ElementsAre("keep_linebreaks", "max_train_samples"));
}

}  // namespace
}  // namespace partita
