#include "text/tokenizer/class_languages.h"

#include <regex>

namespace partita {
namespace {

using enum TokenizerClass;

// The models were trained with their codes in these orders.
constexpr std::string_view kMbartCodes =
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP "
    "nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN";
constexpr std::string_view kFurtherMbart50Codes =
    "af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE "
    "ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI";
constexpr std::string_view kM2m100Codes =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr ht hu "
    "hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps pt "
    "ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu";
constexpr std::string_view kWmt21Codes = "en ha is ja cs ru zh de";

std::string_view m2m100_codes(const Settings& config) {
  const std::string set = config["language_codes"].text_or("m2m100");
  if (set != "m2m100" && set != "wmt21") config["language_codes"].refuse_unsupported("m2m100, wmt21");
  return set == "wmt21" ? kWmt21Codes : kM2m100Codes;
}

// Between the two characters on each side, as in "__fr__" and ">>fr<<".
std::string enclosed_code(const std::string& token) { return token.substr(2, token.size() - 4); }

bool is_nllb_code(const std::string& token) {
  static const std::regex pattern("[a-z]{3}_[A-Z][a-z]{3}");
  return std::regex_match(token, pattern);
}

}  // namespace

std::vector<std::string> appended_language_tokens(TokenizerClass kind, const Settings& config) {
  std::vector<std::string> tokens;
  const auto append = [&](std::string_view codes, const std::string& mark) {
    for (const std::string_view code : split_words(codes))
      tokens.push_back(std::string(mark).append(code).append(mark));
  };
  if (kind == kMbart || kind == kMbart50) append(kMbartCodes, "");
  if (kind == kMbart50) append(kFurtherMbart50Codes, "");
  if (kind == kM2m100) append(m2m100_codes(config), "__");
  return tokens;
}

LanguageCodes read_language_codes(TokenizerClass kind, const Settings& config, const std::vector<std::string>& tokens) {
  using enum LanguageCodes::Place;
  LanguageCodes codes{.starts_decoder = kind == kMbart};
  for (const std::string& token : appended_language_tokens(kind, config))
    codes.tokens[kind == kM2m100 ? enclosed_code(token) : token] = token;
  for (const std::string& token : tokens) {
    if (kind == kNllb && is_nllb_code(token)) codes.tokens[token] = token;
    if (kind == kMarian && !token.empty() && opening_code(token) == token) codes.tokens[enclosed_code(token)] = token;
  }
  if (kind == kMarian) {
    // With one code, there is nothing to choose.
    if (codes.tokens.size() > 1) codes.place = kInSource;
    if (const Settings target = config["target_lang"]; target.values().is_string()) codes.target = target.text();
  } else if (!codes.tokens.empty()) {
    const bool follows = kind == kMbart || (kind == kNllb && config["legacy_behaviour"].flag_or(false));
    codes.place = follows ? kAfterEnd : kBeforeText;
    if (const Settings source = config["src_lang"]; !source.is_null()) codes.source = source.text();
    if (const Settings target = config["tgt_lang"]; !target.is_null()) codes.target = target.text();
  }
  return codes;
}

}  // namespace partita
