#include "io/protobuf.h"
#include "tests/text/tokenizer/tokenizer_fixture.h"

namespace partita {
namespace {

using Ids = std::vector<int32_t>;
using namespace std::string_literals;

// The expected ids and texts are those that tokenizers gives for this file.
constexpr std::string_view kTinyTokenizer = R"({
  "added_tokens": [
    {"id": 1, "content": "</s>", "special": true, "normalized": false,
     "lstrip": false, "rstrip": false, "single_word": false}
  ],
  "normalizer": {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
  "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}],
    "pair": [],
    "special_tokens": {"</s>": {"id": "</s>", "ids": [1], "tokens": ["</s>"]}}
  },
  "decoder": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": true},
  "model": {
    "type": "Unigram", "unk_id": 2,
    "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -1], ["a", -2], ["aa", -3], ["▁b", -2], [".", -2]]
  }
})";

std::string protobuf_field(int number, const std::string& bytes) {
  return ProtobufWriter().add_bytes(number, bytes).message();
}

// <pad>, </s>, <unk>, "▁" and "a", the last two with a score of -2.
std::string tiny_spiece_model(const std::string& trainer_spec = "") {
  const std::string score = "\x15\0\0\0\xC0"s;
  std::string model;
  for (const std::string& piece :
       {protobuf_field(1, "<pad>") + "\x18\x03", protobuf_field(1, "</s>") + "\x18\x03",
        protobuf_field(1, "<unk>") + "\x18\x02", protobuf_field(1, "▁") + score, protobuf_field(1, "a") + score}) {
    model += protobuf_field(1, piece);
  }
  return model + protobuf_field(2, trainer_spec) + protobuf_field(3, "");
}

class TokenizerTest : public TokenizerFixture {
 protected:
  Tokenizer load_tiny() const {
    write("tokenizer.json", kTinyTokenizer);
    return Tokenizer::load(folder_);
  }
};

TEST_F(TokenizerTest, Encodes) {
  const Tokenizer tokenizer = load_tiny();
  EXPECT_EQ(tokenizer.encode("").ids, (Ids{1}));
  EXPECT_EQ(tokenizer.encode("a   b</s>b").ids, (Ids{3, 4, 6, 1, 6, 1}));
  EXPECT_EQ(tokenizer.encode("aaa").ids, (Ids{3, 4, 5, 1})) << "a tie goes to the longer last piece";
  EXPECT_EQ(tokenizer.encode("xéa").ids, (Ids{3, 2, 4, 1})) << "unknown characters fuse";
}

TEST_F(TokenizerTest, TruncationKeepsSpecialTokens) {
  const Tokenizer tokenizer = load_tiny();
  EXPECT_FALSE(tokenizer.encode("a b", 4).truncated);
  EXPECT_TRUE(tokenizer.encode("a b", 3).truncated);
  EXPECT_EQ(tokenizer.encode("a b", 3).ids, (Ids{3, 4, 1}));
  EXPECT_THROW(tokenizer.encode("a b", 0), InputError);
}

TEST_F(TokenizerTest, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load_tiny();
  for (const char* text : {"a\xFF", "\xE2\x96", "\xC3\xA9\xA9", "\xED\xA0\x80"}) {
    EXPECT_THROW(tokenizer.encode(text), InputError);
  }
}

TEST_F(TokenizerTest, Decodes) {
  const Ids ids = {-1, 6, 1, 6, 99, 3, 7};
  EXPECT_EQ(load_tiny().decode(ids), "b b .");
  write("tokenizer_config.json", R"({"clean_up_tokenization_spaces": true})");
  EXPECT_EQ(load_tiny().decode(ids), "b b.");
}

TEST_F(TokenizerTest, NeedsATokenizerFile) {
  EXPECT_FALSE(Tokenizer::exists_in(folder_));
  EXPECT_TRUE(
      is_refused("tokenizer.json, spiece.model, tokenizer.model, sentencepiece.bpe.model, source.spm, or vocab.json"));
  write("vocab.json", "");
  EXPECT_FALSE(Tokenizer::exists_in(folder_));
  for (const char* name : {"spiece.model", "tokenizer.model", "sentencepiece.bpe.model", "source.spm", "merges.txt"}) {
    write(name, "");
    EXPECT_TRUE(Tokenizer::exists_in(folder_)) << name;
    std::filesystem::remove(folder_ / name);
  }
}

TEST_F(TokenizerTest, RefusesByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"type": "WordLevel"}})", "model: type is \"WordLevel\""},
      {R"({"model": {"type": null, "vocab": {}}})", "model: type is missing, but a model without merges is WordPiece"},
      {R"({"model": {"vocab": []}})", "model: unk_id is 2, but it must be an id"},
      {R"({"model": {"vocab": [["a"]]}})", "model: vocab[0] is [\"a\"], but it must be a piece and its score"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFD"}]}})", "normalizers[0]: type is \"NFD\""},
      {R"({"normalizer": {"pattern": {"Regex": "("}}})", "Regex is \"(\", but it is not a valid pattern"},
      {R"({"normalizer": {"pattern": {"Regex": "[a[^b]]"}}})", "inside a character class"},
      {R"({"normalizer": {"pattern": {"Regex": "[a-z&&b]"}}})", "inside a character class"},
      {R"({"pre_tokenizer": {"type": "Punctuation", "behavior": "Kept"}})", "behavior is \"Kept\""},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "?"}})", "must be base64"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAEAAA=="}})", "size it declares"},
      {R"({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAAkAAIA="}})", "points outside"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre_tokenizer: type is \"Whitespace\""},
      {R"({"pre_tokenizer": {"prepend_scheme": "last"}})", "prepend_scheme is \"last\""},
      {R"({"pre_tokenizer": {"replacement": ""}})", "replacement is \"\", but it must be one character"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "post_processor: type is \"BertProcessing\""},
      {R"({"post_processor": {"single": []}})", "exactly once"},
      {R"({"post_processor": {"special_tokens": {"</s>": {"ids": [8]}}}})", "ids[0] is 8, but it must be an id"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder: type is \"WordPiece\""}};
  for (const auto& [patch, message] : cases) {
    write_patched(kTinyTokenizer, patch);
    EXPECT_TRUE(is_refused(message));
  }
}

TEST_F(TokenizerTest, RefusesMalformedJson) {
  write("tokenizer.json", kTinyTokenizer.substr(0, 100));
  EXPECT_TRUE(is_refused("tokenizer.json is not valid JSON"));
  write("tokenizer.json", std::string(100000, '['));
  EXPECT_TRUE(is_refused("nest more than"));
  write("tokenizer.json", "[]");
  EXPECT_TRUE(is_refused("tokenizer.json must hold keys and values, not []"));
  write("tokenizer.json", kTinyTokenizer);
  write("tokenizer_config.json", R"({"truncation_side": 1})");
  EXPECT_TRUE(is_refused("tokenizer_config.json: truncation_side is 1, but it must be text"));
}

TEST_F(TokenizerTest, RefusesLooselyQuotedValues) {
  write_patched(kTinyTokenizer, R"({"model": {"unk_id": "2"}})");
  EXPECT_TRUE(is_refused("model: unk_id is \"2\", but it must be a whole number"));
  write("tokenizer.json", kTinyTokenizer);
  write("tokenizer_config.json", R"({"split_special_tokens": "false"})");
  EXPECT_TRUE(is_refused("split_special_tokens is \"false\", but it must be true or false"));
}

TEST_F(TokenizerTest, AnyWrongValueIsRefusedOrHarmless) { expect_wrong_values_refused_or_harmless(kTinyTokenizer); }

TEST_F(TokenizerTest, SpieceModelGainsSentinelsInReverse) {
  write("spiece.model", tiny_spiece_model());
  write("tokenizer_config.json", R"({"extra_ids": 2})");
  EXPECT_EQ(Tokenizer::load(folder_).encode(" a<extra_id_0> <extra_id_1>x").ids, (Ids{3, 4, 6, 5, 3, 2, 1}));
}

TEST_F(TokenizerTest, RefusesSpieceModelCutAnywhere) {
  const std::string model = tiny_spiece_model();
  for (size_t size = 0; size < model.size(); ++size) {
    write("spiece.model", model.substr(0, size));
    EXPECT_TRUE(is_refused("spiece.model is cut short")) << size;
  }
}

TEST_F(TokenizerTest, RefusesOtherSpieceModels) {
  write("spiece.model", tiny_spiece_model("\x18\x02"));
  EXPECT_TRUE(is_refused("model_type is BPE"));
  write("spiece.model", protobuf_field(1, protobuf_field(1, "\xFF")) + tiny_spiece_model());
  EXPECT_TRUE(is_refused("a piece is not UTF-8"));
  write("spiece.model", protobuf_field(1, protobuf_field(1, "b")) + tiny_spiece_model());
  EXPECT_TRUE(is_refused("not a T5 vocabulary"));
  write("tokenizer_config.json", R"({"tokenizer_class": "MBartTokenizer"})");
  EXPECT_TRUE(is_refused("tokenizer_class is \"MBartTokenizer\""));
}

TEST_F(TokenizerTest, RefusesOtherLlamaModels) {
  write("tokenizer.model", tiny_spiece_model());
  EXPECT_TRUE(is_refused("tokenizer.model: model_type is UNIGRAM"));
  write("tokenizer.model", tiny_spiece_model("\x18\x02"));
  EXPECT_TRUE(is_refused("tokenizer.model: byte_fallback is false"));
  write("tokenizer_config.json", R"({"tokenizer_class": "T5Tokenizer"})");
  EXPECT_TRUE(is_refused("tokenizer_class is \"T5Tokenizer\""));
}

}  // namespace
}  // namespace partita
