#include "tests/text/tokenizer/tokenizer_fixture.h"
#include "text/tokenizer/tokenizer_folder.h"

namespace partita {
namespace {

using BpeTest = TokenizerFixture;

constexpr std::string_view kTinyBpe = R"({
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Prepend", "prepend": "b"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "[\\s[.]]"}, "behavior": "MergedWithNext", "invert": false},
    {"type": "ByteLevel", "add_prefix_space": false}]},
  "post_processor": {"type": "Sequence", "processors": [
    {"type": "RobertaProcessing", "cls": ["?", 0], "sep": ["?", 0]}]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "ByteFallback"}, {"type": "Strip", "content": "a", "start": 1, "stop": 1}]},
  "model": {
    "type": "BPE", "unk_token": "?", "byte_fallback": true,
    "vocab": {"?": 0, "a": 1, "b": 2, "ab": 3, "ba": 4, "<0xC3>": 5}, "merges": ["a b", ["b", "a"]]
  }
})";

TEST_F(BpeTest, RefusesByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"dropout": 0.1}})", "model: dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model: end_of_word_suffix is \"</w>\""},
      {R"({"model": {"continuing_subword_prefix": "##"}})", "model: continuing_subword_prefix is \"##\""},
      {R"({"model": {"unk_token": "!"}})", "model: unk_token is \"!\", but it needs the piece \"!\""},
      {R"({"model": {"vocab": {"b": 1}}})", "model: vocab: b is 1, but it must be an id of its own below 6"},
      {R"({"model": {"vocab": {"b": 6}}})", "model: vocab: b is 6, but it must be an id of its own below 6"},
      {R"({"model": {"merges": ["a a"]}})", "model: merges[0] is \"a a\", but it needs the piece \"aa\""},
      {R"({"model": {"merges": ["a b a"]}})", "model: merges[0] is \"a b a\", but it must be two pieces"},
      {R"({"post_processor": {"type": "RobertaProcessing", "cls": ["?", 6]}})", "cls[1] is 6, but it must be an id"},
      {R"({"post_processor": {"processors": [{"type": "RobertaProcessing", "cls": ["?", 0], "sep": ["?", 0]},
                                             {"type": "RobertaProcessing", "cls": ["?", 0], "sep": ["?", 0]}]}})",
       "processors[1]: type is \"RobertaProcessing\", but it is a second stage that adds tokens"},
      {R"({"decoder": {"decoders": [{"type": "CTC"}]}})", "decoder: decoders[0]: type is \"CTC\""}};
  for (const auto& [patch, message] : cases) {
    write_patched(kTinyBpe, patch);
    EXPECT_TRUE(is_refused(message));
  }
}

TEST_F(BpeTest, AnyWrongValueIsRefusedOrHarmless) { expect_wrong_values_refused_or_harmless(kTinyBpe); }

TEST_F(BpeTest, ACopyNamesItsClassWhereTheModelWouldGiveAnother) {
  std::filesystem::create_directory(folder_ / "model");
  write("model/config.json", R"({"model_type": "llama"})");
  write("config.json", R"({"model_type": "gpt2"})");
  write("tokenizer.json", kTinyBpe);
  EXPECT_EQ(class_for_copy(folder_, folder_, folder_), std::nullopt);
  EXPECT_EQ(class_for_copy(folder_, folder_, folder_ / "model"), "GPT2Tokenizer");
  write("tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  EXPECT_EQ(class_for_copy(folder_, folder_, folder_), "PreTrainedTokenizerFast") << "the vocabulary is byte-level";
}

TEST_F(BpeTest, RefusesBadOlderFiles) {
  write("vocab.json", R"({"a": 0, "b": 1, "ab": 2})");
  write("merges.txt", "#version: 0.2\r\na b\r\n");
  EXPECT_TRUE(is_refused("tokenizer_config.json: tokenizer_class is missing"));
  write("config.json", R"({"model_type": "gpt2"})");
  EXPECT_EQ(Tokenizer::load(folder_).encode("aba").ids, (std::vector<int32_t>{2, 0}));
  write("added_tokens.json", R"({"<pad>": -1})");
  EXPECT_TRUE(is_refused("added_tokens.json: <pad> is -1, but it must be a whole number"));
  write("added_tokens.json", "{}");
  write("merges.txt", "a b\nb");
  EXPECT_TRUE(is_refused("merges.txt: model: merges[1] is \"b\", but it must be two pieces"));
  write("merges.txt", "a \xC4");
  EXPECT_TRUE(is_refused("merges.txt, line 1 is not valid UTF-8"));
  write("vocab.json", R"({"a": 0)");
  EXPECT_TRUE(is_refused("vocab.json is not valid JSON"));
}

}  // namespace
}  // namespace partita
