#include "tests/fuzz/parsers.h"

#include <fstream>

#include "core/error.h"
#include "io/checkpoint/block_file.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/manifest.h"
#include "io/config_file.h"
#include "io/data_file.h"
#include "model/families/registry.h"
#include "runtime/job/hostfile.h"
#include "text/tokenizer/tokenizer.h"

namespace partita {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

void read_rows(const fs::path& path) {
  DataFile(RowFile(path), {{"text"}, {"summary"}}).read(Settings::kLargest, false, [](const Settings& row) {
    row.values().dump();  // throws unless all its text is UTF-8
    row.integers("ids", 0, 9);
  });
}

void read_tensors(const fs::path& path) {
  const SafetensorsFile file(path);
  for (const auto& [name, entry] : file.entries()) {
    std::string bytes(entry.bytes, '\0');
    try {
      file.read(entry.offset, bytes.data(), entry.bytes);
    } catch (const InputError& error) {
      throw Error("the header's check let this pass: {}", error.what());
    }
  }
}

// With a checksum that fits, as an attacker would write it.
void read_manifest(const fs::path& path) {
  const std::string text = read_file(path);
  std::ofstream(path) << R"({"checksum": ")" << checksum_of(text) << "\",\n" << text;
  Manifest::read(path.parent_path());
}

void use_tokenizer(const fs::path& path) {
  const Tokenizer tokenizer = Tokenizer::load(path.parent_path());
  tokenizer.decode(tokenizer.encode("a  b.é</s> 12ab").ids);
  for (int32_t id = 0; id < std::min(tokenizer.size(), 20); ++id) tokenizer.token_bytes(id);
}

void describe_config(const fs::path& path) {
  describe_model({read_json_object(path), path.string()}, [](const std::string& /*tensor*/) { return true; });
}

std::string sentencepiece_sample() {
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const auto piece = [&](const char* text, const std::string& rest) { return field(1, field(1, text) + rest); };
  const std::string score = "\x15\0\0\0\xC0"s;
  const std::string charsmap = "\x08\0\0\0\0\0\0\0\0\0\0\x80x\0"s;
  return piece("<pad>", "\x18\x03") + piece("</s>", "\x18\x03") + piece("<unk>", "\x18\x02") + piece("▁", score) +
         piece("a", score) + field(2, "\x18\x01") + field(3, field(2, charsmap));
}

constexpr const char* kUnigramSample = R"({"added_tokens": [{"id": 1, "content": "</s>", "special": true}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Strip"},
  {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}, "decoder": {"type": "Metaspace", "replacement": "▁"},
"post_processor": {"type": "TemplateProcessing", "special_tokens": {"</s>": {"ids": [1]}},
  "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}]},
"model": {"type": "Unigram", "unk_id": 0, "vocab": [["<unk>", 0], ["</s>", 0], ["▁", -1], ["a", -2.5]]}})";

constexpr const char* kBpeSample = R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"},
  {"type": "Split", "pattern": {"Regex": "[\\s[.]]"}, "behavior": "Isolated"}, {"type": "ByteLevel"}]},
"decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "ByteLevel"},
  {"type": "Strip", "content": "a", "start": 1, "stop": 1}]},
"model": {"type": "BPE", "unk_token": "?", "byte_fallback": true, "merges": ["a b", ["b", "a"]],
  "vocab": {"?": 0, "a": 1, "b": 2, "ab": 3, "ba": 4, "<0xC3>": 5}}})";

constexpr const char* kManifestSample = R"("version": 1, "dtype": "fp32", "progress": {"step": 1},
"tensors": {"w": {"shape": [3, 2], "rows": 3, "cols": 2, "transposed": false}}, "copies": {"v": "w"},
"shards": [{"checksums": ["0"], "runs": [["w", 0, 2]]}, {"checksums": ["1"], "runs": [["w", 2, 1]]}]})";

}  // namespace

const std::vector<Parser>& all_parsers() {
  static const std::vector<Parser> parsers{
      {"rows.csv",
       {"\xEF\xBB\xBFTitle;\r\nText;summary;ids\r\n\"a;\r\n\"\"b\"\"\";é;[1]\r\n;;\r\n", "a, b\n1, \"2\"\n"},
       read_rows},
      {"rows.txt", {"id\ttext\n1\t\"a\" b\n", "one\n\ntwo"}, read_rows},
      {"rows.json",
       {"{\"text\": \"a\\\"}\", \"x\": NaN}\n\n{\"ids\": [1, 2]}\n", "[{\"text\": [\"é\"]},\n null, \"b\"]"},
       read_rows},
      {"job.json", {"# a\n{\"a\": [1, 2e3,], /* b */ \"c\": {\"d\": \"#\\\"\"},}"}, read_config_file},
      {"job.yaml", {"---\na: &x [1, {b: 'c'}]\nd: *x # e\nf: |\n  g\n"}, read_config_file},
      {"hostfile", {"# rack\nme@a.b slots=2\r\nc SLOTS = 8 max_slots=9"}, read_hostfile},
      {"model.safetensors",
       {safetensors_header({{"a", {2, 3}}, {"b", {1}}}, DType::f16) + std::string(14, 'x')},
       read_tensors},
      {Manifest::kFileName, {kManifestSample}, read_manifest},
      {"tokenizer.json", {kUnigramSample, kBpeSample}, use_tokenizer},
      {"spiece.model", {sentencepiece_sample()}, use_tokenizer},
      {"config.json",
       {R"({"model_type": "t5", "num_layers": 1, "num_heads": 2, "relative_attention_num_buckets": 8,
            "relative_attention_max_distance": 16, "decoder_start_token_id": 0, "pad_token_id": 0})",
        R"({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "pad_token_id": 1,
            "rope_scaling": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 64}})",
        R"({"model_type": "gptj", "n_layer": 1, "n_embd": 8, "n_head": 2, "rotary_dim": 2})",
        R"({"model_type": "falcon", "num_hidden_layers": 1, "hidden_size": 8, "num_attention_heads": 2, "alibi": true})"},
       describe_config}};
  return parsers;
}

bool accepts(const Parser& parser, const fs::path& folder, std::string_view content) {
  const fs::path path = folder / parser.file;
  std::ofstream(path) << content;
  bool is_accepted = true;
  try {
    parser.read(path);
  } catch (const InputError&) {
    is_accepted = false;
  }
  fs::remove(path);
  return is_accepted;
}

}  // namespace partita
