#include "text/tokenizer_class.h"

#include <map>

namespace partita {

using enum TokenizerClass;

TokenizerClass find_tokenizer_class(const Field& config, const Field& model_config) {
  static const std::map<std::string, TokenizerClass> kByName = {
      {"BartTokenizer", kBart},   {"RobertaTokenizer", kBart},       {"GPT2Tokenizer", kGpt2},
      {"LlamaTokenizer", kLlama}, {"Qwen2Tokenizer", kQwen2},        {"T5Tokenizer", kT5},
      {"MT5Tokenizer", kT5},      {"PreTrainedTokenizer", kGeneric}, {"TokenizersBackend", kGeneric}};
  static const std::map<std::string, TokenizerClass> kByModelType = {
      {"bart", kBart}, {"gpt2", kGpt2}, {"gptj", kGpt2}, {"opt", kGpt2}, {"qwen3", kQwen2}, {"t5", kT5}, {"mt5", kT5}};

  // For these two model types, transformers overrules the class that the folder names.
  const std::string model_type = model_config["model_type"].text_or("");
  if (model_type == "qwen2") return kQwen2;
  if (model_type == "mistral") return kGeneric;

  std::string name = config["tokenizer_class"].text_or(model_config["tokenizer_class"].text_or(""));
  if (name.empty()) return kByModelType.contains(model_type) ? kByModelType.at(model_type) : kGeneric;
  if (constexpr std::string_view kFast = "Fast"; name.ends_with(kFast)) name.resize(name.size() - kFast.size());
  return kByName.contains(name) ? kByName.at(name) : kUnknown;
}

std::optional<std::string> default_token(TokenizerClass kind, const std::string& key) {
  constexpr const char* kEndOfText = "<|endoftext|>";
  static const std::map<TokenizerClass, std::map<std::string, std::string>> kDefaults = {
      {kBart,
       {{"bos_token", "<s>"},
        {"eos_token", "</s>"},
        {"unk_token", "<unk>"},
        {"sep_token", "</s>"},
        {"pad_token", "<pad>"},
        {"cls_token", "<s>"},
        {"mask_token", "<mask>"}}},
      {kGpt2, {{"bos_token", kEndOfText}, {"eos_token", kEndOfText}, {"unk_token", kEndOfText}}},
      {kLlama, {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
      {kQwen2, {{"eos_token", kEndOfText}, {"unk_token", kEndOfText}, {"pad_token", kEndOfText}}},
      {kT5, {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}}}};
  if (!kDefaults.contains(kind) || !kDefaults.at(kind).contains(key)) return std::nullopt;
  return kDefaults.at(kind).at(key);
}

}  // namespace partita
