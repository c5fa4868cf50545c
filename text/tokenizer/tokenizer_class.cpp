#include "text/tokenizer/tokenizer_class.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using enum TokenizerClass;

// A class's own name comes before its other ones. transformers takes its generic class for a name that it lacks, such
// as the last three.
constexpr std::pair<std::string_view, TokenizerClass> kClassNames[] = {
    {"BartTokenizer", kBart},           {"RobertaTokenizer", kBart},    {"ByT5Tokenizer", kByT5},
    {"CodeLlamaTokenizer", kCodeLlama}, {"GemmaTokenizer", kGemma},     {"GPT2Tokenizer", kGpt2},
    {"CodeGenTokenizer", kGpt2},        {"GPTNeoXTokenizer", kGptNeoX}, {"LlamaTokenizer", kLlama},
    {"M2M100Tokenizer", kM2m100},       {"MarianTokenizer", kMarian},   {"MBartTokenizer", kMbart},
    {"MBart50Tokenizer", kMbart50},     {"NllbTokenizer", kNllb},       {"PegasusTokenizer", kPegasus},
    {"Qwen2Tokenizer", kQwen2},         {"T5Tokenizer", kT5},           {"PreTrainedTokenizerFast", kGeneric},
    {"PreTrainedTokenizer", kGeneric},  {"PythonBackend", kGeneric},    {"TokenizersBackend", kGeneric},
    {"BloomTokenizer", kGeneric},       {"LLaMATokenizer", kGeneric},   {"MT5Tokenizer", kGeneric}};

bool names_own_code(const Settings& auto_map) {
  return auto_map.values().is_array() || !auto_map["AutoTokenizer"].is_null();
}

// `pattern` has a place for each number from `first` up to the count under `key`.
std::vector<std::string> numbered_tokens(fmt::format_string<int32_t&> pattern, int32_t first, const Settings& key,
                                         int32_t by_default) {
  constexpr int32_t kMost = 1 << 20;
  const int32_t end = key.is_null() ? by_default : read_index(key);
  if (end > kMost) key.refuse(fmt::format("it must be at most {}", kMost));
  std::vector<std::string> names;
  for (int32_t i = first; i < end; ++i) names.push_back(fmt::format(pattern, i));
  return names;
}

}  // namespace

bool overrules_class(const Settings& config, const Settings& model_config) {
  const auto types = split_words("granite ministral mistral mixtral olmo2 olmo3 phi3 qwen2 umt5");
  return std::ranges::count(types, model_config["model_type"].text_or("")) > 0 && !names_own_code(config["auto_map"]);
}

TokenizerClass find_tokenizer_class(const Settings& config, const Settings& model_config) {
  static const std::map<std::string, TokenizerClass> kByModelType = {
      {"bart", kBart},    {"gemma2", kGemma},     {"gemma3", kGemma},  {"gemma3_text", kGemma}, {"gpt2", kGpt2},
      {"gpt_neo", kGpt2}, {"gpt_neox", kGptNeoX}, {"gptj", kGpt2},     {"m2m_100", kM2m100},    {"marian", kMarian},
      {"mbart", kMbart},  {"mt5", kT5},           {"olmoe", kGptNeoX}, {"opt", kGpt2},          {"pegasus", kPegasus},
      {"qwen2", kQwen2},  {"qwen2_moe", kQwen2},  {"qwen3", kQwen2},   {"qwen3_moe", kQwen2},   {"roberta", kBart},
      {"t5", kT5}};
  const std::string model_type = model_config["model_type"].text_or("");
  const Settings named = (config["tokenizer_class"].text_or("").empty() ? model_config : config)["tokenizer_class"];
  std::string name = named.text_or("");
  if (name.empty() || overrules_class(config, model_config))
    return kByModelType.contains(model_type) ? kByModelType.at(model_type) : kGeneric;

  if (constexpr std::string_view kFast = "Fast"; name.ends_with(kFast)) name.resize(name.size() - kFast.size());
  for (const auto& [known, kind] : kClassNames) {
    if (known == name) return kind;
  }
  named.refuse(
      fmt::format("its rules are not implemented; if the folder's tokenizer.json holds them all, "
                  "set it to \"{}\"",
                  name_of(kGeneric)));
}

std::string name_of(TokenizerClass kind) {
  return std::string(std::ranges::find_if(kClassNames, [&](const auto& entry) { return entry.second == kind; })->first);
}

Json default_tokens(TokenizerClass kind) {
  constexpr const char* kEndOfText = "<|endoftext|>";
  Json tokens = Json::object();
  const auto set = [&](std::initializer_list<std::pair<std::string, const char*>> texts) {
    for (const auto& [role, text] : texts) tokens[role + "_token"] = text;
  };
  const bool is_like_bart = kind == kBart || kind == kMbart || kind == kMbart50 || kind == kNllb;
  if (is_like_bart || kind == kCodeLlama || kind == kLlama || kind == kM2m100)
    set({{"bos", "<s>"}, {"eos", "</s>"}, {"unk", "<unk>"}});
  if (kind == kGpt2 || kind == kGptNeoX) set({{"bos", kEndOfText}, {"eos", kEndOfText}, {"unk", kEndOfText}});
  if (is_like_bart) set({{"sep", "</s>"}, {"pad", "<pad>"}, {"cls", "<s>"}, {"mask", "<mask>"}});
  if (kind == kM2m100) set({{"sep", "</s>"}, {"pad", "<pad>"}});
  if (kind == kCodeLlama) {
    set({{"prefix", "\u2581<PRE>"},
         {"middle", "\u2581<MID>"},
         {"suffix", "\u2581<SUF>"},
         {"eot", "\u2581<EOT>"},
         {"fill", "<FILL_ME>"}});
  }
  if (kind == kGemma) set({{"bos", "<bos>"}, {"eos", "<eos>"}, {"unk", "<unk>"}, {"pad", "<pad>"}, {"mask", "<mask>"}});
  if (kind == kGptNeoX) set({{"pad", "<|padding|>"}});
  if (kind == kQwen2) set({{"eos", kEndOfText}, {"unk", kEndOfText}, {"pad", kEndOfText}});
  if (kind == kT5 || kind == kByT5 || kind == kMarian || kind == kPegasus)
    set({{"eos", "</s>"}, {"unk", "<unk>"}, {"pad", "<pad>"}});
  if (kind == kPegasus) set({{"mask", "<mask_2>"}});
  return tokens;
}

Json default_flags(TokenizerClass kind) {
  Json flags = Json::object();
  if (kind == kMbart || kind == kMbart50) flags["mask_token"] = {{"lstrip", true}};
  if (kind == kNllb) flags["mask_token"] = {{"lstrip", true}, {"normalized", true}};
  if (kind != kByT5) return flags;
  for (const char* key : {"eos_token", "unk_token", "pad_token"}) flags[key] = {{"lstrip", true}, {"rstrip", true}};
  return flags;
}

std::vector<std::string> class_extra_tokens(TokenizerClass kind, const Settings& config) {
  constexpr int32_t kT5Sentinels = 100;
  constexpr int32_t kByT5Sentinels = 125;
  if (kind == kT5 || kind == kByT5)
    return numbered_tokens("<extra_id_{}>", 0, config["extra_ids"], kind == kT5 ? kT5Sentinels : kByT5Sentinels);
  if (kind != kPegasus) return {};
  std::vector<std::string> tokens = reserved_pegasus_tokens(config);
  tokens.insert(tokens.begin(), "<mask_1>");
  return tokens;
}

std::vector<std::string> reserved_pegasus_tokens(const Settings& config) {
  constexpr int32_t kOffset = 103;
  return numbered_tokens("<unk_{}>", 2, config["offset"], kOffset);
}

}  // namespace partita
