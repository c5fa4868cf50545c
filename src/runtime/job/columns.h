#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/layered_settings.h"

namespace partita {

// Finds a row's source and target text. Columns that the job does not name are chosen from the first row.
class Columns {
 public:
  enum class Targets {
    required,
    all_or_none,  // a decoder-only model's text may stand alone
    optional,
  };

  // Plain rows have only the column "text", whatever the job names.
  Columns(const LayeredSettings& job, bool plain, Targets targets);

  std::string source(const Settings& row);
  // None, if the rows have no targets.
  std::vector<std::string> targets(const Settings& row);

 private:
  void choose_from(const Settings& row);
  std::string fill_template(const Settings& row) const;

  Targets targets_;
  bool chosen_ = false;
  std::optional<std::string> source_;
  std::optional<std::string> target_;
  std::optional<std::string> template_;
  bool translates_ = false;  // the columns are inside "translation"
};

// A column that holds a text, or a list of at least one.
std::vector<std::string> texts_in(const Settings& row, const std::string& column);

}  // namespace partita
