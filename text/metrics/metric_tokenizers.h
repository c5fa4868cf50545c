#pragma once

#include <string>
#include <string_view>
#include <vector>

// How ROUGE and BLEU cut texts into words. Predictions have no say in it, so all models are scored alike.
namespace partita {

// rouge-score's own keeps only ASCII letters and digits.
enum class RougeTokenizer { kDefault, kUnicode };

// sacrebleu's.
enum class BleuTokenizer { k13a, kZh, kChar };

std::string_view name_of(RougeTokenizer tokenizer);
std::string_view name_of(BleuTokenizer tokenizer);

struct MetricTokenizers {
  RougeTokenizer rouge = RougeTokenizer::kDefault;
  BleuTokenizer bleu = BleuTokenizer::k13a;
};

// `language` is as users spell target_lang, and may be empty or name no language.
MetricTokenizers choose_metric_tokenizers(const std::vector<std::vector<std::string>>& references,
                                          std::string_view language);

}  // namespace partita
