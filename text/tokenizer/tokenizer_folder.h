#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "io/settings.h"
#include "text/tokenizer/language_codes.h"
#include "text/tokenizer/tokenizer_class.h"
#include "text/tokenizer/whole_text_model.h"

namespace partita {

// What a folder's tokenizer files say together, whichever kind they are.
struct TokenizerRecipe {
  Json stages = Json::object();  // in the form of tokenizer.json, with the added tokens of all files
  std::string origin;            // the file that errors in `stages` name
  TokenizerClass kind = TokenizerClass::kGeneric;
  // For a class without stages, whose `stages` hold only the added tokens. Null for any other.
  std::shared_ptr<const WholeTextModel> source_model, target_model;
  LanguageCodes languages;

  // The texts of added tokens. The first two frame a text, in place of a post-processor.
  std::optional<std::string> opening_token, closing_token, end_token;
  std::optional<std::string> fill_token;  // Code Llama's mark of a gap in a text
  std::map<std::string, std::string> named_tokens;
};

bool has_tokenizer_files(const std::filesystem::path& folder);

// `config` is the folder's tokenizer_config.json or null. The config.json in `beside` has a say in the class.
TokenizerRecipe read_tokenizer_folder(const std::filesystem::path& folder, const Settings& config,
                                      const std::filesystem::path& beside);

// The tokenizer_class that a copy of the tokenizer files in `folder` must name, to be read the same beside the
// config.json of `model_folder`, or beside none if that is empty. Nothing, if the copy can stay as it is.
std::optional<std::string> class_for_copy(const std::filesystem::path& folder, const std::filesystem::path& beside,
                                          const std::filesystem::path& model_folder);

}  // namespace partita
