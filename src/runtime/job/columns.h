#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "runtime/job/row_source.h"

namespace partita {

// A row has a column that is needed, and nothing in it.
class EmptyValue : public InputError {
 public:
  using InputError::InputError;
};

// Finds a row's source and target text. Columns that the job does not name are chosen from the first row.
class Columns {
 public:
  enum class Targets {
    required,
    all_or_none,  // a decoder-only model's text may stand alone
    optional,
  };

  Columns(const LayeredSettings& job, RowForm form, Targets targets);

  std::string source(const Settings& row);
  // None, if the rows have no targets.
  std::vector<std::string> targets(const Settings& row);
  // A source's column that has held a list of texts, which are joined with spaces.
  const std::optional<std::string>& joined_column() const { return joined_column_; }

 private:
  void choose_from(const Settings& row);
  std::string fill_template(const Settings& row);
  std::string text_in(const Settings& row, const std::string& column, std::string_view chosen_by);
  std::string source_language_in(const Settings& row);
  void refuse_spelled_list(const Settings& row, const std::string& column) const;

  RowForm form_;
  Targets targets_;
  bool chosen_ = false;
  std::optional<std::string> source_;
  std::optional<std::string> target_;
  std::optional<std::string> template_;
  bool translates_ = false;  // the columns are languages
  std::optional<std::string> joined_column_;
};

}  // namespace partita
