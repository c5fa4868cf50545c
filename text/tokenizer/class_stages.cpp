#include "text/tokenizer/class_stages.h"

#include <algorithm>

#include "text/tokenizer/byte_symbols.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using enum TokenizerClass;

Json sequence_of(const char* list, std::initializer_list<Json> stages) {
  return {{"type", "Sequence"}, {list, std::vector(stages)}};
}

Json replacing(const char* text, const char* replacement) {
  return {{"type", "Replace"}, {"pattern", {{"String", text}}}, {"content", replacement}};
}

Json isolating(std::string_view pattern) { return {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}}; }

Json to_byte_level(bool add_prefix_space, bool use_regex) {
  return {{"type", "ByteLevel"}, {"add_prefix_space", add_prefix_space}, {"use_regex", use_regex}};
}

Json marking_spaces(const char* prepend_scheme, bool split) {
  return {{"type", "Metaspace"}, {"replacement", kSpaceMarker}, {"prepend_scheme", prepend_scheme}, {"split", split}};
}

bool is_byte_level(TokenizerClass kind) { return kind == kBart || kind == kGpt2 || kind == kGptNeoX || kind == kQwen2; }

void use_byte_level_stages(Json& stages, TokenizerClass kind, const Settings& config) {
  constexpr std::string_view kQwen2Words =
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const Json bytes = to_byte_level(config["add_prefix_space"].flag_or(false), /*use_regex=*/kind != kQwen2);
  stages["normalizer"] = kind == kQwen2 || kind == kGptNeoX ? Json{{"type", "NFC"}} : Json();
  stages["pre_tokenizer"] = kind == kQwen2 ? sequence_of("pretokenizers", {isolating(kQwen2Words), bytes}) : bytes;
  stages["decoder"] = {{"type", "ByteLevel"}};
}

void use_byte_fallback(Json& stages, bool strips_first_space) {
  stages["model"].update({{"type", "BPE"}, {"fuse_unk", true}, {"byte_fallback", true}});
  Json& decoder = stages["decoder"];
  decoder = sequence_of("decoders", {replacing(kSpaceMarker, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  const Json strip = {{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}};
  if (strips_first_space) decoder["decoders"].push_back(strip);
}

void use_llama_stages(Json& stages, TokenizerClass kind, const Settings& config) {
  const bool marks_start = config["add_prefix_space"].flag_or(true);
  const bool is_legacy = kind == kLlama && config["legacy"].flag_or(false);
  stages["normalizer"] = nullptr;
  stages["pre_tokenizer"] = marking_spaces(!marks_start ? "never" : is_legacy ? "always" : "first", /*split=*/false);
  use_byte_fallback(stages, marks_start || kind == kCodeLlama);
}

void use_gemma_stages(Json& stages) {
  stages["normalizer"] = replacing(" ", kSpaceMarker);
  stages["pre_tokenizer"] = nullptr;
  use_byte_fallback(stages, /*strips_first_space=*/false);
}

// Of the file's normalizers, only SentencePiece's character map stays.
Json character_map_in(const Json& stages) {
  for (const Settings& step :
       flatten_stages(Settings::strict_view(stages, "tokenizer.json")["normalizer"], "normalizers")) {
    if (step["type"].text() == "Precompiled") return step.values();
  }
  return nullptr;
}

bool is_unigram(TokenizerClass kind) { return kind == kT5 || kind == kMbart || kind == kMbart50 || kind == kPegasus; }

size_t unknown_id_of(TokenizerClass kind, const Json& vocabulary) {
  if (kind != kPegasus) return kind == kT5 ? 2 : 3;
  const auto is_unknown = [](const Json& entry) { return entry.is_array() && !entry.empty() && entry[0] == "<unk>"; };
  return std::find_if(vocabulary.begin(), vocabulary.end(), is_unknown) - vocabulary.begin();
}

// The classes that put a marker before each word.
void use_marking_stages(Json& stages, TokenizerClass kind) {
  const Json map = character_map_in(stages);
  const Json marking = marking_spaces("always", /*split=*/true);
  const Json squeezing = {{"type", "Replace"}, {"pattern", {{"Regex", " {2,}"}}}, {"content", " "}};
  stages["decoder"] = marking;
  if (kind == kT5 || kind == kMbart) {
    stages["normalizer"] = kind == kT5 ? map : Json();
    stages["pre_tokenizer"] = sequence_of("pretokenizers", {{{"type", "WhitespaceSplit"}}, marking});
  } else {
    const Json first = map.is_null() && kind == kPegasus ? replacing("\n", " ") : map;
    stages["normalizer"] = map.is_null() && kind == kNllb ? Json() : sequence_of("normalizers", {first, squeezing});
    stages["pre_tokenizer"] = marking;
  }
  Json& model = stages["model"];
  model.update(kind == kNllb ? Json{{"unk_token", "<unk>"}, {"fuse_unk", true}}
                             : Json{{"type", "Unigram"}, {"unk_id", unknown_id_of(kind, model["vocab"])}});
}

// Whether transformers takes the model for one that may have Mistral's faulty pattern.
bool may_be_early_mistral(const Settings& model_config) {
  const std::string version = model_config["transformers_version"].text_or("");
  if (version.empty()) return !model_config.is_null();
  return version < "5" && model_config["model_type"].text_or("mistral") == "mistral";
}

}  // namespace

bool suits_class(const Settings& stages, TokenizerClass kind) {
  const Json& vocabulary = stages["model"]["vocab"].values();
  const bool has_merges = !stages["model"]["merges"].is_null();
  if (kind == kGeneric) return true;
  if (is_unigram(kind)) return vocabulary.is_array();
  const auto converts_bytes = [](const Settings& step) { return step["type"].text() == "ByteLevel"; };
  const bool has_bytes = std::ranges::any_of(flatten_stages(stages["pre_tokenizer"], "pretokenizers"), converts_bytes);
  return vocabulary.is_object() && has_merges && has_bytes == is_byte_level(kind);
}

void use_class_stages(Json& stages, TokenizerClass kind, const Settings& config) {
  Json model = reserved_object();
  model["type"] = "BPE";
  for (const char* key : {"vocab", "merges"}) model[key] = std::move(stages["model"][key]);
  stages["model"] = std::move(model);
  if (is_byte_level(kind)) use_byte_level_stages(stages, kind, config);
  if (kind == kLlama || kind == kCodeLlama) use_llama_stages(stages, kind, config);
  if (kind == kGemma) use_gemma_stages(stages);
  if (is_unigram(kind) || kind == kNllb) use_marking_stages(stages, kind);
}

// Spaces are marked before normalized added tokens are looked for, and no marker goes before the text.
void use_generic_stages(Json& stages) {
  stages["normalizer"] = sequence_of("normalizers", {stages["normalizer"], replacing(" ", kSpaceMarker)});
  use_byte_fallback(stages, /*strips_first_space=*/false);
}

void fix_mistral_pattern(Json& stages, const Settings& config, const Settings& model_config) {
  constexpr size_t kLargestUnaffected = 100'000;  // pieces
  constexpr std::string_view kWords = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
                                      R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
                                      R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  if (!config["fix_mistral_regex"].flag_or(false) || !may_be_early_mistral(model_config)) return;
  const Settings file = Settings::strict_view(stages, "tokenizer.json");
  if (file["model"]["vocab"].values().size() <= kLargestUnaffected || file["pre_tokenizer"].is_null()) return;
  const std::string type = file["pre_tokenizer"]["type"].text();
  Json& split = stages["pre_tokenizer"];
  if (type == "Sequence" && !file["pre_tokenizer"]["pretokenizers"].items().empty()) {
    split["pretokenizers"][0] = isolating(kWords);
  } else {
    split =
        sequence_of("pretokenizers", {isolating(kWords), type == "Metaspace" ? to_byte_level(false, false) : split});
  }
}

}  // namespace partita
