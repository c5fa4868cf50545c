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
constexpr std::pair<std::string_view, TokenizerClass> kClassNames[] = {{"BartTokenizer", kBart},
                                                                       {"RobertaTokenizer", kBart},
                                                                       {"CodeLlamaTokenizer", kCodeLlama},
                                                                       {"GemmaTokenizer", kGemma},
                                                                       {"GPT2Tokenizer", kGpt2},
                                                                       {"CodeGenTokenizer", kGpt2},
                                                                       {"GPTNeoXTokenizer", kGptNeoX},
                                                                       {"LlamaTokenizer", kLlama},
                                                                       {"Qwen2Tokenizer", kQwen2},
                                                                       {"T5Tokenizer", kT5},
                                                                       {"PreTrainedTokenizerFast", kGeneric},
                                                                       {"PreTrainedTokenizer", kGeneric},
                                                                       {"PythonBackend", kGeneric},
                                                                       {"TokenizersBackend", kGeneric},
                                                                       {"BloomTokenizer", kGeneric},
                                                                       {"LLaMATokenizer", kGeneric},
                                                                       {"MT5Tokenizer", kGeneric}};

bool names_own_code(const Settings& auto_map) {
  return auto_map.values().is_array() || !auto_map["AutoTokenizer"].is_null();
}

}  // namespace

TokenizerClass find_tokenizer_class(const Settings& config, const Settings& model_config) {
  static const std::map<std::string, TokenizerClass> kByModelType = {
      {"bart", kBart}, {"gpt2", kGpt2},   {"gpt_neo", kGpt2}, {"gpt_neox", kGptNeoX}, {"gptj", kGpt2}, {"mt5", kT5},
      {"opt", kGpt2},  {"qwen2", kQwen2}, {"qwen3", kQwen2},  {"roberta", kBart},     {"t5", kT5}};
  const std::string model_type = model_config["model_type"].text_or("");
  const Settings named = (config["tokenizer_class"].text_or("").empty() ? model_config : config)["tokenizer_class"];
  std::string name = named.text_or("");
  // For these two model types, transformers overrules the class that the folder names.
  const bool is_overruled = (model_type == "qwen2" || model_type == "mistral") && !names_own_code(config["auto_map"]);
  if (name.empty() || is_overruled) return kByModelType.contains(model_type) ? kByModelType.at(model_type) : kGeneric;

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
  if (kind == kBart || kind == kCodeLlama || kind == kLlama) set({{"bos", "<s>"}, {"eos", "</s>"}, {"unk", "<unk>"}});
  if (kind == kGpt2 || kind == kGptNeoX) set({{"bos", kEndOfText}, {"eos", kEndOfText}, {"unk", kEndOfText}});
  if (kind == kBart) set({{"sep", "</s>"}, {"pad", "<pad>"}, {"cls", "<s>"}, {"mask", "<mask>"}});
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
  if (kind == kT5) set({{"eos", "</s>"}, {"unk", "<unk>"}, {"pad", "<pad>"}});
  return tokens;
}

std::vector<std::string> sentinel_tokens(const Settings& config) {
  constexpr int32_t kDefault = 100;
  constexpr int32_t kMost = 1 << 20;
  const Settings extra_ids = config["extra_ids"];
  const int32_t count = extra_ids.is_null() ? kDefault : read_index(extra_ids);
  if (count > kMost) extra_ids.refuse(fmt::format("it must be at most {}", kMost));
  std::vector<std::string> names(count);
  for (int32_t i = 0; i < count; ++i) names[i] = fmt::format("<extra_id_{}>", i);
  return names;
}

}  // namespace partita
