#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "text/tokenizer/field.h"

namespace partita {

// Parses one of a tokenizer's JSON files.
nlohmann::json read_tokenizer_json(const std::filesystem::path& path);

// One that a folder may lack, and which then reads as null.
class OptionalFile {
 public:
  explicit OptionalFile(const std::filesystem::path& path);

  Field field() const { return {document_, name_}; }

 private:
  nlohmann::json document_;
  std::string name_;
};

// Rounds a tokenizer.json's Unigram scores as transformers' generic class does.
void round_scores(nlohmann::json& stages);

}  // namespace partita
