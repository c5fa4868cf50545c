#include "model/families/registry.h"

#include "model/families/family.h"

namespace partita {

ModelSpec describe_model(const Settings& config, const HasTensor& has_tensor) {
  struct Family {
    ModelSpec (*describe)(const Source&);
    std::string_view classes;  // how their names begin in transformers
  };
  static const std::map<std::string, Family> families{
      {"bart", {describe_bart, "Bart"}},
      {"bloom", {describe_bloom, "Bloom"}},
      {"falcon", {describe_falcon, "Falcon RW"}},
      {"gemma2", {describe_gemma2, "Gemma2"}},
      {"gemma3", {describe_gemma3, "Gemma3"}},
      {"gemma3_text", {describe_gemma3_text, "Gemma3 Gemma3Text"}},
      {"gpt2", {describe_gpt2, "GPT2"}},
      {"gpt_neox", {describe_gpt_neox, "GPTNeoX"}},
      {"gpt_oss", {describe_gpt_oss, "GptOss"}},
      {"gptj", {describe_gptj, "GPTJ"}},
      {"granite", {describe_granite, "Granite"}},
      {"llama", {describe_llama, "Llama"}},
      {"m2m_100", {describe_m2m_100, "M2M100"}},
      {"marian", {describe_marian, "Marian MarianMT"}},
      {"mbart", {describe_mbart, "MBart"}},
      {"ministral", {describe_mistral, "Ministral"}},
      {"mistral", {describe_mistral, "Mistral"}},
      {"mixtral", {describe_mixtral, "Mixtral"}},
      {"mt5", {describe_mt5, "MT5"}},
      {"olmo2", {describe_olmo2, "Olmo2"}},
      {"olmo3", {describe_olmo3, "Olmo3"}},
      {"olmoe", {describe_olmoe, "Olmoe"}},
      {"opt", {describe_opt, "OPT"}},
      {"pegasus", {describe_pegasus, "Pegasus"}},
      {"phi3", {describe_phi3, "Phi3"}},
      {"qwen2", {describe_qwen2, "Qwen2"}},
      {"qwen2_moe", {describe_qwen2_moe, "Qwen2Moe"}},
      {"qwen3", {describe_qwen3, "Qwen3"}},
      {"qwen3_moe", {describe_qwen3_moe, "Qwen3Moe"}},
      {"smollm3", {describe_smollm3, "SmolLM3"}},
      {"t5", {describe_t5, "T5"}},
      {"umt5", {describe_umt5, "UMT5"}},
  };
  const Source source(config, has_tensor);
  const Family& family = source.look_up(families, config.require<std::string>("model_type"), "model_type");
  const bool is_widened = family.describe == describe_gpt_oss &&
                          config.section("quantization_config").get<std::string>("quant_method") == "mxfp4";
  if (config.has("quantization_config") && !is_widened) {
    throw InputError("{}: quantization_config is not supported; use fp32, fp16 or bf16 weights", config.origin());
  }
  ModelSpec spec = family.describe(source);
  // Folders often name a relative's class.
  std::string classes;
  for (const auto& entry : families) classes += fmt::format("{} ", entry.second.classes);
  refuse_other_model(config, classes, spec.encoder || !spec.carried.empty(), spec.encoder.has_value());
  return spec;
}

}  // namespace partita
