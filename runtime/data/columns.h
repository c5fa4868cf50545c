#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "runtime/data/column_chooser.h"

namespace partita {

// A row has a column that is needed, and nothing in it.
class EmptyValue : public InputError {
 public:
  using InputError::InputError;
};

// Reads a row's source and target text.
class Columns {
 public:
  struct Texts {
    std::string source;
    std::vector<std::string> targets;  // none, if the rows have none
  };

  Columns(const DataKeys& keys, const Languages& languages, RowForm form, TargetRule targets, bool trains)
      : form_(form), targets_(targets), chooser_(keys, languages, form, targets, trains) {}

  Texts read(const Settings& row);
  std::string describe() const { return chooser_.describe(); }
  // A source's column that has held a list of texts, which are joined with spaces.
  const std::optional<std::string>& joined_column() const { return joined_column_; }

 private:
  std::vector<std::string> targets_in(const Settings& row) const;
  std::string fill_template(const Settings& row);
  std::string text_in(const Settings& row, const std::string& column, std::string_view chosen_by);
  std::string source_language_in(const Settings& row);
  void refuse_disguised_list(const Settings& row, const std::string& column) const;

  RowForm form_;
  TargetRule targets_;
  ColumnChooser chooser_;
  std::optional<std::string> joined_column_;
};

}  // namespace partita
